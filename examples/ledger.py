"""Starts the app in ledger_app.py, and calls its primitives. Run it from anywhere."""

from pathlib import Path

import redoubt

with redoubt.Sandbox() as sb:
    sb.files.write("app.py", Path(__file__).with_name("ledger_app.py").read_text())
    sb.start("python3 app.py")
    for primitive in sb.apps("ledger", wait=60):
        print(f"{primitive.name}: {primitive.description}")

    for cents in 500, -200, -900, "a lot":
        try:
            print(f"{cents}: entry", sb.call("ledger.book", cents=cents))
        except redoubt.ConflictError:
            print(f"{cents}: failed its check, and was rolled back")
        except redoubt.InvalidError:
            print(f"{cents}: does not fit the schema")
    print("balance:", sb.call("ledger.balance"))
