#!/bin/sh
read -r cents
if ! [ "$cents" -gt 0 ] 2>/dev/null; then
    echo "the amount must be a positive number" >&2
    exit 65 # A dead letter now. 75 means "not now", and any other code is retried.
fi
echo "charged $cents"
