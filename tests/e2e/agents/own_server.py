"""A project's test that starts a server on every address and calls it."""

import threading
from http.server import HTTPServer, SimpleHTTPRequestHandler
from urllib.request import urlopen

server = HTTPServer(("0.0.0.0", 0), SimpleHTTPRequestHandler)
threading.Thread(target=server.serve_forever, daemon=True).start()
hosts = ["0.0.0.0", "localhost"]
statuses = [urlopen(f"http://{host}:{server.server_port}/").status for host in hosts]
for host, status in zip(hosts, statuses, strict=True):
    print(host, status)
