"""browser.* on a real Chromium, with pages from the tests' own servers."""

import os
import ssl
import struct
import subprocess
import threading

import pytest

import redoubt
from app_servers import need_chromium, shared_sandbox, site

KEY = "dummy-0123456789"

ARTICLE = """<!doctype html><title>An article</title><style>.gone { display: none }</style>
<h1>Big <em>news</em></h1>
<p>Some <b>bold </b>text, a <a href="/next (1)">link</a>, <code>a`b</code> and 2 * snake_case.
<p class=gone>Hidden</p><script>var unseen</script>
<ul><li>One<ol start=3><li>Inner</ol><li>Two</ul>
<pre><code class=language-go>if a {
  b
}</code></pre>
<blockquote><p>Said<p>twice</blockquote>
<table><tr><th>A<th>B<tr><td>1|2<td><img alt=Logo src=/logo></table>
<p># no heading<br><input type=password value=hunter2 name=pin> <button>Go</button>
<div id=late></div>
<script>late.attachShadow({mode: "open"}).innerHTML = "<p>In the shadow"
JSON.stringify = null</script>
"""
MARKDOWN = """# Big *news*

Some **bold** text, a [link](SITE/next%20%281%29), `` a`b `` and 2 \\* snake_case.

- One
  3. Inner
- Two

```go
if a {
  b
}
```

> Said
>
> twice

| A | B |
| --- | --- |
| 1\\|2 | ![Logo](SITE/logo) |

\\# no heading  \n[input: pin] [button: Go]

In the shadow"""

RELEASE = threading.Event()
PAGES = {
    "/": ARTICLE,
    "/buttons": """<button id=count onclick="alert('sure?'); this.innerText++">0</button>
        <button id=unseen hidden>x</button> <a id=away href=http://away.test/>away</a>
        <div style="height: 3000px"></div><a id=next href=/cookie target=_blank>next</a>""",
    "/cookie": lambda request: (200, {"Set-Cookie": "seen=1"}, request.headers["Cookie"] or "new"),
    "/moved": lambda _: (302, {"Location": "https://moved.test/"}, ""),
    "/file": lambda _: (200, {"Content-Disposition": "attachment"}, "x"),
    "/embeds": "<img src=https://images.test/a.png>text",
    "/stalls": lambda _: (RELEASE.wait(), (200, {}, "late"))[1],
}


@pytest.fixture(scope="module")
def url():
    with site(PAGES) as port:
        yield f"http://127.0.0.1:{port}"
        RELEASE.set()


@pytest.fixture(scope="module")
def sb(url):
    need_chromium()
    with shared_sandbox(net="allow", host_port=url.rpartition(":")[2]) as sandbox:
        yield sandbox


def size_of(png):
    assert png.startswith(b"\x89PNG")
    return struct.unpack(">II", png[16:24])


@pytest.mark.once
def test_a_page_as_markdown_and_text(sb, url):
    browser = sb.browser()
    page = browser.goto(url)
    assert page.markdown == MARKDOWN.replace("SITE", url)
    assert (page.url, page.title, page.status, page.denials) == (url + "/", "An article", 200, [])
    assert page.text.startswith("Big news\n\nSome bold text")
    assert "Hidden" not in page.text
    assert browser.read() == page
    assert browser.extract("ul > li:last-child") == "Two"
    assert browser.goto(url + "/absent").status == 404


@pytest.mark.once
def test_clicks_screenshots_and_sessions(sb, url):
    browser = sb.browser()
    browser.goto(url + "/buttons")
    assert browser.click("#count") == url + "/buttons"
    assert browser.extract("#count") == "1"
    assert size_of(browser.screenshot()) == (1280, 800)
    assert size_of(browser.screenshot(full_page=True))[1] > 3000
    with pytest.raises((redoubt.NotFoundError, redoubt.TimedOutError)):
        browser.click("#unseen", timeout=0.5)
    with pytest.raises(redoubt.InvalidError, match="not a CSS selector"):
        browser.extract("\"); alert(1); ('")
    assert browser.click("#next") == url + "/cookie"
    assert browser.read().text == "new"
    assert browser.goto(url + "/cookie").text == "seen=1"
    assert sb.browser().goto(url + "/cookie").text == "new"

    before = sb.checkpoint()
    sb.restore(before)
    assert sb.python().run("open('made', 'w').close(); 1 / 0", atomic=True).rolled_back
    assert browser.read().text == "seen=1"
    assert (sb.jobs(), os.listdir(sb.workspace)) == ([], [])
    assert sb.run("ls -A ~").stdout == "project\n"


@pytest.mark.once
def test_refusals(sb, url):
    browser = sb.browser()
    page = browser.goto(url + "/embeds")
    assert [denial.target for denial in page.denials] == ["images.test:443"]
    for address, host in [
        ("http://plain.test/", "plain"),
        ("https://secure.test/", "secure"),
        (url + "/moved", "moved"),
    ]:
        with pytest.raises(redoubt.DeniedError, match=rf"--allow {host}\.test"):
            browser.goto(address)
    for address in "file:///etc/passwd", "javascript:1", "", "http://[", url + "/file":
        with pytest.raises(redoubt.InvalidError):
            browser.goto(address)
    with pytest.raises(redoubt.UnreachableError, match="host_port"):
        browser.goto("http://127.0.0.1:8123/")
    with pytest.raises(redoubt.TimedOutError):
        browser.goto(url + "/stalls", timeout=0.3)
    assert browser.goto(url).title == "An article"
    with pytest.raises(redoubt.InvalidError, match="unknown browser session"):
        sb.call("browser.read", session_id="browser-00000000")


@pytest.mark.once
def test_it_comes_back_after_a_crash(sb, url, eventually):
    browser = sb.browser()
    browser.goto(url)
    chromium = "grep -lsx chromium /proc/[0-9]*/comm | cut -d/ -f3"
    sb.run(f"kill -9 $({chromium})")

    def forgotten():
        with pytest.raises(redoubt.RedoubtError) as raised:
            browser.read()
        return "unknown browser session" in str(raised.value)

    eventually(forgotten)
    assert browser.goto(url).title == "An article"
    assert browser.read().title == "An article"


@pytest.mark.once
def test_a_secrets_host_is_trusted_and_a_session_expires(home, eventually):
    need_chromium()
    certificate = ["-nodes", "-keyout", "key", "-out", "cert", "-subj", "/CN=test"]
    names = ["-addext", "subjectAltName=DNS:api.test,DNS:other.test"]
    request = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
    subprocess.run([*request, *certificate, *names], cwd=home, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(home / "cert", home / "key")
    script = "<script>fetch('/key', {headers: {Authorization: location.hash.slice(1)}})"
    pages = {
        "/": script + ".then(r => r.text()).then(t => document.body.innerHTML = t)</script><p>",
        "/key": lambda request: (200, {}, f"<b>{request.headers['Authorization'] == KEY}</b>"),
    }
    with site(pages, tls) as port:
        host = {"KEY": KEY, "SSL_CERT_FILE": str(home / "cert")}
        host["HTTPS_PROXY"] = f"http://127.0.0.1:{port}"
        options = {"secret": "KEY@api.test", "allow": "other.test"}
        with shared_sandbox(host_env=host, env={"REDOUBT_APP_IDLE": "5s"}, **options) as sb:
            address = "https://api.test/#" + sb.run("printenv KEY").stdout.strip()
            browser = sb.browser()
            browser.goto(address)
            assert browser.extract("b") == "True"
            with pytest.raises(redoubt.UnreachableError, match="ERR_CERT_AUTHORITY_INVALID"):
                browser.goto("https://other.test/")
            eventually(lambda: sb.run("ls -A /tmp | grep redoubt-browser").exit_code)
            assert not sb.run("grep -x chromium /proc/[0-9]*/comm").ok
            with pytest.raises(redoubt.InvalidError, match="unknown browser session"):
                browser.read()


def test_without_chromium(make_sandbox):
    with pytest.raises(redoubt.NoCommandError, match="apt install chromium"):
        make_sandbox(env={"PATH": "/nowhere"}).browser().goto("http://127.0.0.1/")
