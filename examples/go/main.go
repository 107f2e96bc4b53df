// Handler charges each message's amount, once.
package main

import (
	"cmp"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"strconv"
	"sync"
)

// In production: a unique key, written in the same transaction as the work.
var charged sync.Map

func charge(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		// Retried after the backoff.
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	amount, err := strconv.Atoi(string(body))
	if err != nil || amount <= 0 {
		// Can never work: a dead letter now.
		http.Error(w, "the amount must be a positive number", http.StatusUnprocessableEntity)
		return
	}
	if _, err := os.Stat("maintenance"); err == nil {
		// Not now: it comes again, and spends no attempt.
		http.Error(w, "the ledger is closed", http.StatusServiceUnavailable)
		return
	}
	// A repeat is a success too.
	if _, repeat := charged.LoadOrStore(r.Header.Get("Redrive-Id"), true); !repeat {
		fmt.Println("charged", amount)
	}
	w.WriteHeader(http.StatusOK)
}

func main() {
	http.HandleFunc("POST /", charge)
	log.Fatal(http.ListenAndServe("127.0.0.1:"+cmp.Or(os.Getenv("PORT"), "8080"), nil))
}
