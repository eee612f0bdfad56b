package docker

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/moby/moby/api/types/jsonstream"
	"github.com/moby/moby/client"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
)

const progressInterval = time.Second

// pull fetches an image, without credentials. notify may be nil.
func pull(ctx context.Context, engine *client.Client, image string, notify func(string)) error {
	if missing := fault.New(fault.NotFound, "Docker has no image %s", image); image == policy.DefaultImage {
		return missing.WithHint("build it with make sandbox-image, or name another with --image")
	} else if strings.HasPrefix(image, "localhost/") {
		return missing.WithHint("build it, or name another: no registry has an image under localhost/")
	}
	if notify == nil {
		notify = func(string) {}
	}
	notify("pulling " + image)
	response, err := engine.ImagePull(ctx, image, client.ImagePullOptions{})
	if err == nil {
		defer response.Close()
		err = follow(ctx, response, func(progress string) { notify("pulling " + image + ": " + progress) })
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	} else if err != nil {
		return fault.New(fault.NotFound, "cannot pull %s: %w", image, err).WithHint("check its name; if it needs a login, fetch it with docker pull first")
	}
	notify("pulled " + image)
	return nil
}

// follow reports the progress of a pull now and then, until it ends.
func follow(ctx context.Context, response client.ImagePullResponse, report func(string)) error {
	layers, last := map[string]jsonstream.Progress{}, time.Time{}
	for message, err := range response.JSONMessages(ctx) {
		if err != nil {
			return err
		} else if message.Error != nil {
			return message.Error
		}
		switch size := layers[message.ID].Total; {
		case message.Status == "Downloading" && message.Progress != nil:
			layers[message.ID] = *message.Progress
		case message.Status == "Download complete":
			layers[message.ID] = jsonstream.Progress{Current: size, Total: size}
		case message.Status != "Extracting":
			continue
		}
		if time.Since(last) < progressInterval {
			continue
		}
		var got, all int64
		for _, layer := range layers {
			got, all = got+layer.Current, all+max(layer.Total, layer.Current)
		}
		if last = time.Now(); got < all {
			report(fmt.Sprintf("%.1f of %.1f MB", float64(got)/1e6, float64(all)/1e6))
		} else {
			report("unpacking")
		}
	}
	return nil
}
