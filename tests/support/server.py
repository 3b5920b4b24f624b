"""The real control plane, as a process of its own on loopback."""

import subprocess
import sys
from pathlib import Path

from . import forked


def self_signed(folder):
    """A certificate for 127.0.0.1, and its key."""
    cert, key = folder / "cert.pem", folder / "key.pem"
    command = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*command.split(), "-keyout", key, "-out", cert], check=True, capture_output=True)
    return cert, key


class Server:
    """`with Server(data, "--lease", "1s") as server:`. Started again, it takes the same port."""

    def __init__(self, data_dir, *extra_serve_args, **process_options):
        self.data = Path(data_dir)
        self.log = self.data.with_name(self.data.name + ".log")
        self.arguments = [str(argument) for argument in extra_serve_args]
        self._process_options = process_options
        self.url = self.api_key = self.pid = self._process = None

    def start(self):
        port = self.url.rpartition(":")[2] if self.url else 0
        command = ["serve", "--data", str(self.data)]
        # The lifeline is its standard input, so it cannot outlive a test run that is killed.
        command += ["--listen", f"127.0.0.1:{port}", "--lifeline-fd", "0", *self.arguments]
        self.data.parent.mkdir(parents=True, exist_ok=True)
        with self.log.open("ab") as log:
            self._process = self._spawn(command, log)
        self.pid = self._process.pid
        line = self._process.stdout.readline().decode()
        if not line.startswith("listening on "):
            self.kill()
            raise RuntimeError(f"the server did not start:\n{self.log.read_text()}")
        self.url = line.split()[-1]
        key_file = self.data / "api.key"
        self.api_key = key_file.read_text().strip() if key_file.exists() else None
        return self

    def _spawn(self, command, log):
        if forked.is_allowed and self._process_options.keys() <= {"env"}:
            return forked.Forked(command, log, **self._process_options)
        streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log}
        return subprocess.Popen(
            [sys.executable, "-m", "checkfu_mount", *command], **streams, **self._process_options
        )

    def stop(self):
        """Send SIGTERM, and return the exit status."""
        if self._process is None:
            return None
        self._process.terminate()
        try:
            return self._process.wait(15)
        finally:
            self.kill()

    def kill(self):
        process, self._process = self._process, None
        if process is not None:
            with process:
                process.kill()

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()
