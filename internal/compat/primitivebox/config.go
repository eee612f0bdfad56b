package primitivebox

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"net"
	"os"
	"strconv"

	"go.yaml.in/yaml/v3"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
)

const (
	maxConfig = 64 << 10
	// defaultImage is in every file that PrimitiveBox wrote, and so is nobody's choice.
	defaultImage = "primitivebox-sandbox:latest"
)

// config is PrimitiveBox's configuration file. It is read only if --config names it.
type config struct {
	Server   serverSection
	Sandbox  sandboxSection
	Security securitySection
	// These place and tune stores that Redoubt does not have.
	Audit, Control yaml.Node
}

type serverSection struct {
	Host string
	Port *uint16
}

type sandboxSection struct {
	Image, User string
	CPULimit    float64 `yaml:"cpu_limit"`
	MemoryLimit int64   `yaml:"memory_limit"`
	Timeout     uint32
}

type securitySection struct {
	AllowedCommands []string `yaml:"allowed_commands"`
	// These two have no effect in PrimitiveBox either.
	NetworkEnabled bool `yaml:"network_enabled"`
	MaxSnapshots   int  `yaml:"max_snapshots"`
}

// readConfig refuses an unknown key, which may be a misspelt limit.
func readConfig(name string) (c config, err error) {
	file, err := os.Open(name)
	var data []byte
	if err == nil {
		defer file.Close()
		data, err = io.ReadAll(io.LimitReader(file, maxConfig+1))
	}
	if err != nil {
		return c, fault.New(fault.Invalid, "cannot read the configuration: %w", err).WithHint("check the path after --config")
	} else if len(data) > maxConfig {
		return c, fault.New(fault.TooLarge, "%s is over %d KiB", name, maxConfig>>10).WithHint("check the path after --config")
	}
	decoder := yaml.NewDecoder(bytes.NewReader(data))
	decoder.KnownFields(true)
	err = decoder.Decode(&c)
	if wrong, ok := errors.AsType[*yaml.TypeError](err); ok {
		err = errors.New(wrong.Errors[0])
	}
	switch {
	case err != nil && !errors.Is(err, io.EOF):
		return c, fault.New(fault.Invalid, "%s: %w", name, err).WithHint("docs/migrating.md lists the keys")
	case len(c.Security.AllowedCommands) > 0:
		return c, fault.New(fault.Unsupported, "%s: security.allowed_commands cannot be enforced, as any command can start another", name).
			WithHint("remove it, and limit what commands reach with a policy file named by REDOUBT_POLICY")
	case c.Sandbox.Image == defaultImage:
		c.Sandbox.Image = ""
	}
	return c, nil
}

// endpoint is where its server listens, or "" if it does not say.
func (c config) endpoint() string {
	port := uint16(defaultPort)
	if c.Server.Port != nil {
		port = cmp.Or(*c.Server.Port, port)
	} else if c.Server.Host == "" {
		return ""
	}
	return "http://" + net.JoinHostPort(cmp.Or(c.Server.Host, "localhost"), strconv.Itoa(int(port)))
}
