"""Starts a model server, posts a request to it over loopback, prints the answer, and ends the server.

Usage: rest_client.py SERVER MODEL_FOLDER REQUEST_FILE, in a network namespace of its own. TF Serving has no
option to choose its address and binds every interface, so this refuses to start it where there is any but
loopback.
"""

import http.client
import socket
import subprocess
import sys
import time
from pathlib import Path

PORT = 8501  # Nothing else listens in this namespace.

server, folder, request = sys.argv[1:]
interfaces = [name for _, name in socket.if_nameindex()]
if interfaces != ["lo"]:
    sys.exit(f"The server would listen on more than loopback: {interfaces}")
subprocess.run(["ip", "link", "set", "lo", "up"], check=True)


def post():
    connection = http.client.HTTPConnection("127.0.0.1", PORT, timeout=60)
    connection.request("POST", "/v1/models/policy:predict", Path(request).read_bytes())
    return connection.getresponse().read().decode()


options = [f"--rest_api_port={PORT}", "--model_name=policy", f"--model_base_path={folder}"]
with subprocess.Popen([server, *options], stdout=sys.stderr) as process:
    try:
        for _ in range(600):
            try:
                print(post())
                break
            except ConnectionRefusedError:
                if process.poll() is not None:
                    sys.exit("The server ended before it answered.")
                time.sleep(0.1)
        else:
            sys.exit("The server did not answer within a minute.")
    finally:
        process.kill()
