package tools

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/capture"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/printable"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// What one result holds. Common clients cut a result off at about 40 kB, and common models refuse an image over 5 MB as base64.
const (
	maxOutput    = 16_000 // of a command or a cell
	maxText      = 30_000 // of a file, a search or a diff
	maxDetail    = 4_000  // of a value, a traceback or an edit's diff
	maxWhole     = 38_000
	maxImages    = 6
	maxImageSize = 3_750_000
	maxImageSide = 8000
	maxNamed     = 8 // paths, denials or notes
)

// reply is a result in the making.
type reply struct {
	wire.ToolResult
	began time.Time
	lines []string
}

// text adds what came from the sandbox, unless it is empty.
func (r *reply) text(text string) {
	if text = strings.TrimRight(text, "\n"); text != "" {
		r.lines = append(r.lines, text)
	}
}

// say adds a line of Redoubt's own, which the brackets tell from output.
func (r *reply) say(format string, args ...any) {
	r.lines = append(r.lines, "["+printable.Line(capture.Clip(fmt.Sprintf(format, args...), maxDetail))+"]")
}

func (r *reply) result() wire.ToolResult {
	r.Text = capture.Clip(strings.ToValidUTF8(strings.Join(r.lines, "\n"), "\ufffd"), maxWhole)
	return r.ToolResult
}

const onlyTheUser = "Only the user can change the policy"

func (r *reply) fail(err error) {
	if err == nil {
		return
	}
	r.IsError = true
	switch f := fault.From(err); {
	case f.Code == fault.Denied && strings.Contains(f.Hint, "--"): // it names a flag
		r.say("Denied: %s. %s: %s", f.Message, onlyTheUser, f.Hint)
	case f.Hint != "":
		r.say("Error: %s. Hint: %s", f.Message, f.Hint)
	default:
		r.say("Error: %s", f.Message)
	}
}

// report says what stopped a command or a cell, and what it was denied.
func (r *reply) report(report *wire.Report) {
	for _, met := range []struct {
		did         bool
		limit, flag string
	}{{report.TimedOut, "time", "--timeout"}, {report.OutOfMemory, "memory", "--memory"}, {report.OutOfPids, "processes", "--pids"}} {
		if met.did {
			r.say("It reached the sandbox's limit on %s. %s: %s raises it", met.limit, onlyTheUser, met.flag)
		}
	}
	for _, d := range report.Denials[:min(len(report.Denials), maxNamed)] {
		verdict := "Denied"
		if d.Guess {
			verdict = "Probably denied, to judge by the output"
		}
		r.say("%s: %s. %s: %s", verdict, d.Reason, onlyTheUser, d.Remedy)
	}
}

func (r *reply) notes(notes []wire.Note) {
	slices.SortStableFunc(notes, func(a, b wire.Note) int { return strings.Compare(a.Level, b.Level) }) // alarms first
	for _, note := range notes[:min(len(notes), maxNamed)] {
		if note.Level == wire.NoteAlarm {
			r.say("Alarm, to pass on to the user: %s", note.Message)
		} else {
			r.say("Note: %s", note.Message)
		}
	}
	if len(notes) > maxNamed {
		r.say("%d more alarms and notes are left out", len(notes)-maxNamed)
	}
}

func (r *reply) images(images []wire.Image) {
	for i, image := range images {
		switch {
		case len(r.Images) == maxImages:
			r.say("%d more images are left out: show at most %d at a time", len(images)-i, maxImages)
			return
		case len(image.Data) > maxImageSize || max(image.Width, image.Height) > maxImageSide:
			r.say("Image %d is too large to show: keep to %d bytes, and %d pixels a side", i+1, maxImageSize, maxImageSide)
		case image.MIME == "" || image.MIME != imageType(image.Data):
			r.say("Image %d is damaged, and is left out", i+1)
		default:
			r.Images = append(r.Images, image)
		}
	}
}

// imageType goes by the first bytes, as an API refuses an image that is not what it is called.
func imageType(data []byte) string {
	switch head := string(data[:min(len(data), 12)]); {
	case strings.HasPrefix(head, "\x89PNG\r\n\x1a\n"):
		return "image/png"
	case strings.HasPrefix(head, "\xff\xd8\xff"):
		return "image/jpeg"
	case strings.HasPrefix(head, "GIF8"):
		return "image/gif"
	case strings.HasPrefix(head, "RIFF") && strings.HasSuffix(head, "WEBP"):
		return "image/webp"
	}
	return ""
}

// plain returns output as a terminal would leave it: without colours, and with only the last state of a line that is redrawn.
func plain(output string) string {
	var out strings.Builder
	for line := range strings.Lines(output) {
		line, ended := strings.CutSuffix(line, "\n")
		line = strings.TrimRight(line, "\r")
		for line = line[strings.LastIndexByte(line, '\r')+1:]; line != ""; {
			before, sequence, _ := strings.Cut(line, "\x1b[")
			out.WriteString(before)
			line = strings.TrimLeftFunc(sequence, func(r rune) bool { return ' ' <= r && r < '@' })
			line = line[min(1, len(line)):]
		}
		if ended {
			out.WriteByte('\n')
		}
	}
	return printable.Text(out.String())
}

// legible returns a patch with nothing taken out but the carriage returns that end its lines.
func legible(patch string) string { return printable.Text(strings.ReplaceAll(patch, "\r\n", "\n")) }

// head returns the start of a text, within a limit. It ends with a line, unless that would cost half of it.
func head(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	if end := strings.LastIndexByte(text[:limit], '\n'); end >= limit/2 {
		return text[:end+1]
	}
	return text[:capture.Whole([]byte(text[:limit]))]
}

// some lists the first names of a total.
func some(names []string, total int) string {
	names = names[:min(len(names), maxNamed)]
	if total > len(names) {
		return fmt.Sprintf("%s and %d more", strings.Join(names, ", "), total-len(names))
	}
	return strings.Join(names, ", ")
}
