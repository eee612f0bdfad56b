// Package reports takes what test runners write to a named pipe. Unlike a file, a pipe keeps
// the report of each runner that one command starts, and it is in no workspace.
package reports
