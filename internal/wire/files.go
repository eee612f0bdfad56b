package wire

import "time"

// The file primitives. A path is absolute, starts with ~/, or is relative to the workspace.
var (
	// ReadFile returns some or all of a file's lines.
	ReadFile = Primitive[ReadParams, ReadResult]{"fs.read", Reads}
	// WriteFile replaces, extends or edits a file.
	WriteFile = Primitive[WriteParams, WriteResult]{"fs.write", Writes}
	// ListFiles lists a folder, by name, with each folder just before its contents.
	ListFiles = Primitive[ListParams, ListResult]{"fs.list", Reads}
	// StatFile describes one path.
	StatFile = Primitive[StatParams, FileEntry]{"fs.stat", Reads}
	// Mkdir makes a folder.
	Mkdir = Primitive[MkdirParams, struct{}]{"fs.mkdir", Writes}
	// MoveFile renames a file or a folder, also from one mount to another.
	MoveFile = Primitive[MoveParams, struct{}]{"fs.move", Writes}
	// RemoveFile removes a file, a link or a folder.
	RemoveFile = Primitive[RemoveParams, struct{}]{"fs.remove", Writes}
	// Upload stores what the host sends as Data, once it has sent End.
	Upload = Primitive[UploadParams, Transfer]{"fs.upload", Writes}
	// Download sends a file, or a tar of a folder's contents, as Data.
	Download = Primitive[DownloadParams, Transfer]{"fs.download", Reads}
)

// ReadParams selects lines, counted from 1, both ends included. Zero means no bound.
type ReadParams struct {
	Path      Text `json:"path"`
	StartLine int  `json:"start_line,omitempty"`
	EndLine   int  `json:"end_line,omitempty"`
}

// ReadResult holds the lines, each with its own line end.
type ReadResult struct {
	Content    Text   `json:"content"`
	TotalLines int    `json:"total_lines"` // one more than the newlines, or 0 if the file is empty
	Encoding   string `json:"encoding"`    // utf-8, binary, or utf-16le or utf-16be, which Content is decoded from
}

// The modes of WriteFile.
const (
	Overwrite     = "overwrite"
	Append        = "append"
	SearchReplace = "search_replace"
)

// WriteParams describes a write. The default mode is Overwrite.
type WriteParams struct {
	Path       Text   `json:"path"`
	Content    Text   `json:"content,omitempty"`
	Mode       string `json:"mode,omitempty"`
	Search     Text   `json:"search,omitempty"`
	Replace    Text   `json:"replace,omitempty"`
	CreateDirs bool   `json:"create_dirs,omitempty"`
}

// WriteResult says what a write did.
type WriteResult struct {
	BytesWritten int    `json:"bytes_written"`
	Diff         string `json:"diff"`
	// EffectLog has the one file, by its real path.
	EffectLog []SideEffect `json:"effect_log,omitempty"`
}

// ListParams describes a listing.
type ListParams struct {
	Path      Text `json:"path,omitempty"`
	Recursive bool `json:"recursive,omitempty"`
	// Pattern is a glob for names or, if it has a slash, for paths below Path.
	Pattern string `json:"pattern,omitempty"`
	Limit   int    `json:"limit,omitempty"`
	// After is the path of the last entry of a truncated listing, to go on from.
	After Text `json:"after,omitempty"`
}

// ListResult is one page of a listing.
type ListResult struct {
	Entries   []FileEntry `json:"entries"`
	Truncated bool        `json:"truncated,omitempty"`
}

// StatParams names a path.
type StatParams struct {
	Path     Text `json:"path"`
	NoFollow bool `json:"no_follow,omitempty"`
}

// FileEntry describes a file.
type FileEntry struct {
	Name     Text      `json:"name"`
	Path     Text      `json:"path"` // from the workspace if it is inside, and otherwise absolute
	IsDir    bool      `json:"is_dir"`
	Kind     string    `json:"kind"` // file, dir, symlink, fifo, socket or device
	Size     int64     `json:"size"`
	Mode     uint32    `json:"mode"` // as chmod takes it
	Modified time.Time `json:"modified"`
	Target   Text      `json:"target,omitempty"` // of a symlink
	// Denied marks what the policy hides, and a folder that a listing could not enter.
	Denied bool `json:"denied,omitempty"`
}

// MkdirParams names a folder. With Parents, it and those above it may or may not exist.
type MkdirParams struct {
	Path    Text `json:"path"`
	Parents bool `json:"parents,omitempty"`
}

// MoveParams describes a move. Target is the new name, never a folder to move into.
type MoveParams struct {
	Source    Text `json:"source"`
	Target    Text `json:"target"`
	Overwrite bool `json:"overwrite,omitempty"`
}

// RemoveParams names what to remove.
type RemoveParams struct {
	Path      Text `json:"path"`
	Recursive bool `json:"recursive,omitempty"`
}

// UploadParams says where the input goes.
type UploadParams struct {
	Path    Text `json:"path"`
	Archive bool `json:"archive,omitempty"`
	// Mode, if set, is given to a single file. Otherwise it keeps its own, or follows the umask.
	Mode       uint32 `json:"mode,omitempty"`
	CreateDirs bool   `json:"create_dirs,omitempty"`
}

// DownloadParams says what to send.
type DownloadParams struct {
	Path    Text `json:"path"`
	Archive bool `json:"archive,omitempty"`
}

// Transfer sums up an upload or a download.
type Transfer struct {
	Bytes int64  `json:"bytes"`
	Files int64  `json:"files"`
	Mode  uint32 `json:"mode,omitempty"`
	// Skipped lists the first MaxSkipped paths that a folder's download left out.
	Skipped []Skipped `json:"skipped,omitempty"`
}
