"""Certificates for the name `bitshard`, made with openssl."""

import subprocess
from pathlib import Path

AUTHORITY_DAYS = 365


def issue(folder: Path, name: str, authority: str, days: int) -> None:
    """Writes NAME.crt and NAME.key, and makes the authority's two files first if they are missing."""

    def make(name: str, days: int, *flags: str) -> None:
        command = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
        files = ["-keyout", f"{name}.key", "-out", f"{name}.crt", "-subj", f"/CN={name}", "-days", str(days)]
        subprocess.run([*command, *files, *flags], cwd=folder, capture_output=True, check=True)

    if not (folder / f"{authority}.crt").exists():
        make(authority, AUTHORITY_DAYS)
    signer = ["-CA", f"{authority}.crt", "-CAkey", f"{authority}.key"]
    make(name, days, *signer, "-addext", "basicConstraints=CA:FALSE", "-addext", "subjectAltName=DNS:bitshard")
