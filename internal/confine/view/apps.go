package view

import (
	"path"
	"strconv"

	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/programs"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
	"github.com/redoubt-sandbox/redoubt/python"
)

// What a lasting sandbox has for apps.
const (
	// AppSocket is where they register.
	AppSocket = OwnDir + "/apps"
	// AppProgram is where a driver puts redoubtd, which has the built-in ones.
	AppProgram = OwnDir + "/" + programs.Large
	// appModules has redoubt.app. With no __init__.py beside it, it yields to an SDK that is installed.
	appModules = OwnDir + "/python"
)

func (b *builder) addApps() error {
	if !b.host.Lasting {
		return nil
	}
	b.Env[wire.AppSocketVariable] = AppSocket
	if b.policy.Network != policy.NetHost { // where anyone on the machine could connect
		b.Env[wire.AppEndpointVariable] = "http://127.0.0.1:" + strconv.Itoa(wire.AppPort)
	}
	b.files = append(b.files, File{Path: appModules + "/redoubt/app.py", Text: python.AppModule})
	if b.container != nil {
		b.links = append(b.links, Link{AppProgram, ProgramDir + "/" + programs.Large})
	}
	if b.host.Executable == "" || b.container != nil {
		return nil
	}
	if p := b.resolve(path.Join(path.Dir(b.host.Executable), programs.Large)); p.isProgram() && !b.escapes(p) {
		b.extra = append(b.extra, Mount{Kind: Bind, Path: AppProgram, Source: p.path, Make: true, Optional: true})
	}
	return nil
}
