"""Starts settlehook, the stand-in for Stripe and the shop. Their data lasts until Ctrl-C."""

import os
import secrets
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import stand_in
from web import serve


def free_address() -> str:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return f"127.0.0.1:{listener.getsockname()[1]}"


def run_shop() -> None:
    # These read their settings when they are imported.
    import pages
    import shop

    shop.connect().executescript(shop.TABLES)
    shop.inbox.install()
    os.environ["SHOP_URL"] = serve(pages.route)
    print(f"The shop is at {os.environ['SHOP_URL']}", flush=True)
    print(f"The console's token is {os.environ['OPS_TOKEN']}", flush=True)
    shop.inbox.run(shop.client)


for name in "OPS_TOKEN", "SETTLEHOOK_TOKEN", "STRIPE_WEBHOOK_SECRET", "STRIPE_AUTHORIZATION":
    os.environ[name] = secrets.token_hex()
os.environ.update(HOOKS_ADDRESS=free_address(), API_ADDRESS=free_address(), STRIPE_URL=serve(stand_in.route))
os.environ["SETTLEHOOK_URL"] = f"http://{os.environ['API_ADDRESS']}"

with tempfile.TemporaryDirectory() as folder:
    shutil.copy(Path(__file__).with_name("settlehook.toml"), folder)
    os.chdir(folder)
    command = ["settlehook", "serve", "--config", "settlehook.toml"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        try:
            if not server.stdout or not server.stdout.readline():
                raise SystemExit("settlehook did not start")
            run_shop()
        finally:
            server.terminate()
