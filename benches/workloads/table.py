"""Builds and walks a dictionary of 300,000 small lists."""
table: dict[str, list[int]] = {str(number): [number, number * number] for number in range(300_000)}
print(sum(len(key) + value[1] % 7 for key, value in table.items()))
