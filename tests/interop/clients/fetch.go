// Usage: fetch URL...
package main

import (
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"strings"
)

func main() {
	for _, url := range os.Args[1:] {
		request, err := http.NewRequest("GET", url, nil)
		check(err)
		if agent, isSet := os.LookupEnv("AGENT"); isSet {
			request.Header.Set("User-Agent", agent)
		}
		response, err := http.DefaultClient.Do(request)
		check(err)
		body, err := io.ReadAll(response.Body)
		check(err)
		fmt.Println(response.StatusCode, strings.TrimSpace(string(body)))
	}
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
