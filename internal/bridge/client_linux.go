package bridge

import "golang.org/x/sys/unix"

// pollShutdown reports a client that has shut down its sending half, and still reads.
const pollShutdown = unix.POLLRDHUP
