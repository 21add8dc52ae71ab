def pytest_runtest_logreport(report):
    if report.when == "call":
        with open("reports", "a") as file:
            print(report.nodeid, report.outcome, file=file)
