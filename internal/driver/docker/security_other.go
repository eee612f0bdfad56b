//go:build !linux

package docker

func securityOptions() []string { return []string{"no-new-privileges"} }
