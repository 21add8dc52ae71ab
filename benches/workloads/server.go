// Serves JSON over HTTP to four clients in the same process, and keeps each reply in a cache.
package main

import (
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
)

const (
	clients  = 4
	requests = 1000
)

type reply struct {
	Path  string
	Words []string
}

func ask(server *httptest.Server, client int) {
	for request := 0; request < requests; request++ {
		response, err := server.Client().Get(fmt.Sprintf("%s/client/%d/request/%d", server.URL, client, request))
		if err != nil {
			log.Fatal(err)
		}
		if _, err := io.Copy(io.Discard, response.Body); err != nil {
			log.Fatal(err)
		}
		response.Body.Close()
	}
}

func main() {
	var cache sync.Map
	server := httptest.NewServer(http.HandlerFunc(func(writer http.ResponseWriter, request *http.Request) {
		answer := reply{request.URL.Path, strings.Split(request.URL.Path, "/")}
		cache.Store(answer.Path, answer)
		if err := json.NewEncoder(writer).Encode(answer); err != nil {
			log.Fatal(err)
		}
	}))
	defer server.Close()

	var running sync.WaitGroup
	for client := 0; client < clients; client++ {
		running.Add(1)
		go func(client int) {
			defer running.Done()
			ask(server, client)
		}(client)
	}
	running.Wait()
}
