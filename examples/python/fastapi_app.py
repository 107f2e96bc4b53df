"""The same app in FastAPI, with the handler that gives a dead letter a useful error."""

import os
from pathlib import Path
from typing import Annotated

import uvicorn
from fastapi import FastAPI, Header, Request
from fastapi.responses import PlainTextResponse, Response

app = FastAPI()
charged: set[str] = set()  # In production: a unique key, written in the same transaction as the work.


@app.exception_handler(Exception)
async def tell_the_cause(_request: Request, error: Exception) -> Response:
    """Without this, every bug is "Internal Server Error", and all its dead letters fall into one group."""
    # uvicorn closes the connection after an exception, so the answer says so.
    return PlainTextResponse(f"{type(error).__name__}: {error}", 500, {"Connection": "close"})


@app.post("/")
async def charge(request: Request, redrive_id: Annotated[str, Header()]) -> Response:
    amount = (await request.body()).decode(errors="replace")
    if not amount.isdecimal() or int(amount) == 0:
        return PlainTextResponse("the amount must be a positive number", 422)  # Can never work: a dead letter now.
    if Path("maintenance").exists():
        return PlainTextResponse("the ledger is closed", 503)  # Not now: it comes again, and spends no attempt.
    if int(amount) > 1_000_000:
        raise OverflowError("the ledger cannot hold it")  # Stands for a bug: it is retried, then a dead letter.
    if redrive_id not in charged:  # A repeat is a success too.
        print(f"charged {amount}", flush=True)
        charged.add(redrive_id)
    return Response()


if __name__ == "__main__":
    uvicorn.run(app, host="127.0.0.1", port=int(os.environ.get("PORT", "8080")), access_log=False)
