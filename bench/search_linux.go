package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"
)

const (
	searchTarget = 3 // times ripgrep's
	searchRounds = 9
	// searchLimit is more than any query here finds, so that both read every file.
	searchLimit = 10_000
)
