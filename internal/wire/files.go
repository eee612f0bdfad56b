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
	Path      Text `json:"path" jsonschema:"The file. Relative to the workspace, or absolute."`
	StartLine int  `json:"start_line,omitempty" jsonschema:"The first line, counted from 1."`
	EndLine   int  `json:"end_line,omitempty" jsonschema:"The last line, which is included."`
	Within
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
	Path       Text   `json:"path" jsonschema:"The file. Relative to the workspace, or absolute."`
	Content    Text   `json:"content,omitempty" jsonschema:"What to write, or to append."`
	Mode       string `json:"mode,omitempty" jsonschema:"overwrite (the default), append or search_replace."`
	Search     Text   `json:"search,omitempty" jsonschema:"With search_replace: a passage that is in the file exactly once."`
	Replace    Text   `json:"replace,omitempty" jsonschema:"What takes its place."`
	CreateDirs bool   `json:"create_dirs,omitempty" jsonschema:"Make the folders above it."`
	Within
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
	Path      Text   `json:"path,omitempty" jsonschema:"The folder. By default the workspace."`
	Recursive bool   `json:"recursive,omitempty" jsonschema:"List all that is below it too, starting with itself."`
	Pattern   string `json:"pattern,omitempty" jsonschema:"A glob for names or, if it has a slash, for paths below the folder."`
	Limit     int    `json:"limit,omitempty" jsonschema:"The most entries to return: 10,000 by default, and up to 100,000."`
	After     Text   `json:"after,omitempty" jsonschema:"The last path of a listing that was truncated, to go on from."`
	Within
}

// ListResult is one page of a listing.
type ListResult struct {
	Entries   []FileEntry `json:"entries"`
	Truncated bool        `json:"truncated,omitempty"`
}

// StatParams names a path.
type StatParams struct {
	Path     Text `json:"path" jsonschema:"Relative to the workspace, or absolute."`
	NoFollow bool `json:"no_follow,omitempty" jsonschema:"Describe a link itself."`
	Within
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
	Path    Text `json:"path" jsonschema:"The folder. Relative to the workspace, or absolute."`
	Parents bool `json:"parents,omitempty" jsonschema:"Make those above it too, and accept one that exists."`
	Within
}

// MoveParams describes a move. Target is the new name, never a folder to move into.
type MoveParams struct {
	Source    Text `json:"source" jsonschema:"What to move."`
	Target    Text `json:"target" jsonschema:"Its new name, never a folder to move it into."`
	Overwrite bool `json:"overwrite,omitempty" jsonschema:"Replace what has that name."`
	Within
}

// RemoveParams names what to remove.
type RemoveParams struct {
	Path      Text `json:"path" jsonschema:"Relative to the workspace, or absolute."`
	Recursive bool `json:"recursive,omitempty" jsonschema:"Remove a folder with all that is in it."`
	Within
}

// UploadParams says where the input goes.
type UploadParams struct {
	Path       Text   `json:"path" jsonschema:"The file or folder. Relative to the workspace, or absolute."`
	Archive    bool   `json:"archive,omitempty" jsonschema:"The input is a tar of the folder's contents."`
	Mode       uint32 `json:"mode,omitempty" jsonschema:"A single file's mode, as a number. By default it keeps its own, or follows the umask."`
	CreateDirs bool   `json:"create_dirs,omitempty" jsonschema:"Make the folders above it."`
	Within
}

// DownloadParams says what to send.
type DownloadParams struct {
	Path    Text `json:"path" jsonschema:"The file or folder. Relative to the workspace, or absolute."`
	Archive bool `json:"archive,omitempty" jsonschema:"Send a tar of the folder's contents."`
	Within
}

// Transfer sums up an upload or a download.
type Transfer struct {
	Bytes int64  `json:"bytes"`
	Files int64  `json:"files"`
	Mode  uint32 `json:"mode,omitempty"`
	// Skipped lists the first MaxSkipped paths that a folder's download left out.
	Skipped []Skipped `json:"skipped,omitempty"`
}
