//go:build linux

package e2e

import (
	"archive/zip"
	"bytes"
	"testing"

	"github.com/redoubt-sandbox/redoubt/internal/expect"
)

func TestToolchainsUnderHome(t *testing.T) {
	w := newWorld(t)
	w.write("~/.pyenv/shims/tool1", "#!/bin/sh\nexec ~/.pyenv/versions/3/bin/real\n")
	w.write("~/.pyenv/versions/3/bin/real", "#!/bin/sh\necho pyenv\n")
	w.write("~/sdk/node/bin/tool2", "#!/bin/sh\ncat ~/sdk/node/lib/node_modules/m\n")
	w.write("~/sdk/node/lib/node_modules/m", "node\n")
	w.write("~/.cargo/bin/tool3", "#!/bin/sh\nmkdir -p ~/.cargo/registry; cat ~/.rustup/toolchains/t\n")
	w.write("~/.rustup/toolchains/t", "rust\n")
	w.write("~/.local/share/uv/tools/t/bin/t", "#!/bin/sh\nmkdir -p ~/.cache/uv; echo uv\n")
	w.write("~/other/bin/tool5", "#!/bin/sh\necho other\n")
	for _, name := range []string{"~/.cargo/credentials.toml", "~/.local/share/notes", "~/other/notes", "~/sdk/notes", "~/notes"} {
		w.write(name, secret)
	}
	w.host("mkdir -p ~/.local/bin; ln -s ../share/uv/tools/t/bin/t ~/.local/bin/tool4").ok()
	w.env[1] += ":" + w.home
	for _, dir := range []string{".pyenv/shims", "sdk/node/bin", ".cargo/bin", ".local/bin", "other/bin"} {
		w.env[1] += ":" + w.home + "/" + dir
	}
	w.sh("tool1; tool2; tool3; tool4; tool5; grep -r dummy ~ || true").ok().prints("pyenv\nnode\nrust\nuv\nother\n")
	w.sh("echo x >> ~/.cargo/bin/tool3").fails()
	w.redoubt("run", "--hide", "~/.cargo", "tool3").exits(127)
}

func TestGoBuildsFromTheHostsModules(t *testing.T) {
	w := newWorld(t)
	w.need("go")
	var archive bytes.Buffer
	files := zip.NewWriter(&archive)
	f, err := files.Create("example.com/lib@v1.0.0/lib.go")
	expect.OK(t, err)
	_, err = f.Write([]byte("package lib\n\nconst Answer = 42\n"))
	expect.OK(t, err)
	expect.OK(t, files.Close())
	const cached = "~/go/pkg/mod/cache/download/example.com/lib/@v/v1.0.0"
	w.write(cached+".zip", archive.String())
	w.write(cached+".mod", "module example.com/lib\n")
	w.write("go.mod", "module example.com/app\n\ngo 1.21\n\nrequire example.com/lib v1.0.0\n")
	w.write("app.go", "package app\n\nimport \"example.com/lib\"\n\nconst Answer = lib.Answer\n")
	w.sh("GONOSUMDB=example.com go mod tidy; go vet ./...; test -d ~/.cache/go-build").ok()
	w.wantAbsent("~/go/pkg/mod/example.com", "~/.cache")
}

func TestPytestInAVirtualEnvironment(t *testing.T) {
	w := newWorld(t)
	w.need("python3", "pytest")
	w.write("test_it.py", `
import asyncio, concurrent.futures, multiprocessing, sys

def test_environment(tmp_path):
    assert sys.prefix.endswith(".venv")
    (tmp_path / "f").write_text("x")

def test_process_pools():
    for method in ["fork", "spawn", "forkserver"]:
        with concurrent.futures.ProcessPoolExecutor(2, multiprocessing.get_context(method)) as pool:
            assert list(pool.map(abs, [-1, -2])) == [1, 2]
    with multiprocessing.Manager() as manager:
        assert manager.list([1])[0] == 1

def test_asyncio(tmp_path):
    async def talk():
        path = str(tmp_path / "s")
        await asyncio.start_unix_server(lambda r, w: w.write(b"hi\n"), path)
        reader, _ = await asyncio.open_unix_connection(path)
        return await reader.readline()
    assert asyncio.run(talk()) == b"hi\n"
`)
	w.host("python3 -m venv --without-pip --system-site-packages .venv").ok()
	for _, abi := range []string{"999", "1"} {
		w.with("REDOUBT_LANDLOCK_ABI="+abi).redoubt("run", "--", ".venv/bin/python", "-m", "pytest", "-q").ok().shows("3 passed")
	}
	w.sh(`python3 -m venv /tmp/v; d=$(/tmp/v/bin/pip cache dir); mkdir -p "$d"; echo "$d"`).ok().prints(w.home + "/.cache/pip\n")
}

func TestNpmScript(t *testing.T) {
	w := newWorld(t)
	w.need("node", "npm")
	w.write("lib/package.json", `{"name": "lib", "version": "1.0.0"}`)
	w.write("lib/index.js", "module.exports = 42")
	w.write("package.json", `{"dependencies": {"lib": "file:lib"}, "scripts": {"answer": "node -p 'require(\"lib\")'"}}`)
	w.sh("npm install --offline --silent; npm run --silent answer; test -d ~/.npm").ok().prints("42\n")
	w.wantAbsent("~/.npm")
}

func TestHeadlessChromium(t *testing.T) {
	w := newWorld(t)
	w.need("chromium")
	w.write("page.html", "<script>document.write(6 * 7)</script>")
	for _, abi := range []string{"999", "1"} {
		// Chromium's own sandbox needs the user namespaces that ours denies.
		w.with("REDOUBT_LANDLOCK_ABI=" + abi).sh("chromium --headless --no-sandbox --disable-gpu --dump-dom file://$PWD/page.html").ok().shows("<body>42")
	}
}
