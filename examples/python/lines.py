import json
import sys

for line in sys.stdin:
    message = json.loads(line)
    cents = message.get("data", "")
    if cents.isdecimal() and int(cents) > 0:
        print("charged", cents, file=sys.stderr)
        answer = {"id": message["id"], "status": 200}
    else:
        answer = {"id": message["id"], "status": 422, "error": "the amount must be a positive number"}
    print(json.dumps(answer), flush=True)
