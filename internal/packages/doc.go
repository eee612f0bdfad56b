// Package packages adds Python packages to a lasting sandbox, which needs no
// network for that and gets none.
//
//	folder, err := packages.Open(stateDir)
//	defer folder.Close()
//	spec.Host.Python = &view.PythonRequest{Packages: folder.Path()}
//	result, err := folder.Install(ctx, request)
//
// The installer, uv or pip, runs in a second sandbox that has the host's network
// and the index's credentials. So nothing that the first sandbox could have
// written is run or read there, nor is any package that was installed before.
// docs/packages.md says what is left open.
package packages
