//go:build !linux

package bridge

const pollShutdown = 0
