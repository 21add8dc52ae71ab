"""A WSGI application that remembers each page that it has read from the site."""
pages = []


def serve(request, respond):
    with open("site" + request["PATH_INFO"], "rb") as file:
        pages.append(file.read())
    respond("200 OK", [])
    return pages[-1:]
