// Package code serves the code.* and repo.* primitives, inside the sandbox. They
// reach what package files does, and by its means.
//
// A search looks for the literals that any match must contain, and runs a lazily
// built automaton on the lines that have one. Symbols come from a file's tokens
// and brackets, so that one small reader serves six languages, and code that
// does not compile.
//
// Not covered: a match cannot span lines; and nothing is resolved or expanded,
// so what a macro or a call declares is no symbol.
package code
