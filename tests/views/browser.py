"""A Chromium page that records its errors and requests, and a TLS-terminating proxy."""

import select
import shutil
import socket
import socketserver
import ssl
import subprocess
import threading
from contextlib import closing, contextmanager, suppress

from playwright.sync_api import sync_playwright

from tests.support import require_program

REMOTE_HOST = "lab.test"  # not a loopback name, but the browser resolves it to 127.0.0.1
_CHROMIUM_FLAGS = [
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    f"--host-resolver-rules=MAP {REMOTE_HOST} 127.0.0.1",
    "--enable-unsafe-swiftshader",  # WebGL without a GPU
]


@contextmanager
def launch_browser():
    executable = shutil.which("chromium") or shutil.which("chromium-browser")
    require_program(executable, "Chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=executable, args=_CHROMIUM_FLAGS)
        with closing(browser):
            yield browser


@contextmanager
def open_page(browser, **options):
    """Yield a page with two lists: `errors` (also dialogs), and `sent_requests` (method, URL)."""
    page = browser.new_page(**{"viewport": {"width": 1280, "height": 900}} | options)
    page.set_default_timeout(90_000)
    page.errors, page.sent_requests = [], []

    def record_console_message(message):
        if message.type == "error":
            page.errors.append(message.text)

    def record_dialog(dialog):
        page.errors.append("a dialog")
        dialog.dismiss()

    page.on("pageerror", lambda error: page.errors.append(str(error)))
    page.on("console", record_console_message)
    page.on("dialog", record_dialog)
    page.on("request", lambda request: page.sent_requests.append((request.method, request.url)))
    with closing(page):
        yield page


@contextmanager
def run_tls_proxy(upstream_port, directory):
    """Forward TLS connections on loopback to `upstream_port`, and yield the proxy's port.

    A self-signed certificate is written to `directory`.
    """
    key_file, certificate_file = directory / "key.pem", directory / "certificate.pem"
    openssl = require_program(shutil.which("openssl"), "OpenSSL")
    command = [openssl, "req", "-x509", "-newkey", "rsa:2048", "-nodes"]
    command += ["-subj", f"/CN={REMOTE_HOST}", "-keyout", key_file, "-out", certificate_file]
    subprocess.run(command, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate_file, key_file)

    def handle_connection(connection, *_):
        with (
            suppress(OSError),
            context.wrap_socket(connection, server_side=True) as client,
            socket.create_connection(("127.0.0.1", upstream_port)) as upstream,
        ):
            while True:
                source = select.select([client, upstream], [], [])[0][0]
                if not (data := source.recv(1 << 20)):
                    return
                destination = upstream if source is client else client
                destination.sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), handle_connection) as proxy:
        proxy.daemon_threads = True
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        try:
            yield proxy.server_address[1]
        finally:
            proxy.shutdown()
