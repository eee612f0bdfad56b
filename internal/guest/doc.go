// Package guest is Redoubt's own process inside a sandbox. It is the only part
// of Redoubt that touches the workspace, and it does so only when the host asks.
//
//	func main() {
//		guest.RunIfGuest()
//		...
//	}
package guest
