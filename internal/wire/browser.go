package wire

// The primitives of the built-in app "browser".
var (
	// OpenPage loads a URL, in a new session unless it is given one.
	OpenPage = Primitive[GotoParams, Page]{"browser.goto", Reads}
	// ReadPage returns a session's page as it is now.
	ReadPage = Primitive[PageParams, Page]{"browser.read", Reads}
	// ExtractText returns the text of an element.
	ExtractText = Primitive[ElementParams, Extracted]{"browser.extract", Reads}
	// ClickElement clicks an element, and waits for any page that this loads.
	ClickElement = Primitive[ElementParams, Clicked]{"browser.click", Runs}
	// TakeScreenshot draws a session's page.
	TakeScreenshot = Primitive[ScreenshotParams, Screenshot]{"browser.screenshot", Reads}
)

// GotoParams says what to load.
type GotoParams struct {
	URL       string  `json:"url" jsonschema:"An http or https URL."`
	SessionID string  `json:"session_id,omitempty" jsonschema:"The session to load it in. By default a new one."`
	TimeoutS  float64 `json:"timeout_s,omitempty" jsonschema:"How many seconds to wait for it. By default 30."`
}

// PageParams names a session.
type PageParams struct {
	SessionID string  `json:"session_id" jsonschema:"A session, from browser.goto."`
	TimeoutS  float64 `json:"timeout_s,omitempty" jsonschema:"How many seconds to wait. By default 10, and 30 for a screenshot."`
}

// ElementParams names an element of a session's page.
type ElementParams struct {
	PageParams
	Selector string `json:"selector" jsonschema:"A CSS selector, of which the first match is used once there is one."`
}

// ScreenshotParams says what to draw.
type ScreenshotParams struct {
	PageParams
	FullPage bool `json:"full_page,omitempty" jsonschema:"The whole page, and not only the window."`
}

// Page is a page's content.
type Page struct {
	SessionID string `json:"session_id"`
	URL       string `json:"url"`
	// Status is HTTP's.
	Status    int    `json:"status,omitempty"`
	Title     string `json:"title"`
	Markdown  string `json:"markdown"`
	Text      string `json:"text"`
	Truncated bool   `json:"truncated,omitempty"`
	// Denials are what the policy kept from the page during the call.
	Denials []Denial `json:"denials,omitempty"`
}

// Extracted is the result of ExtractText.
type Extracted struct {
	SessionID string `json:"session_id"`
	Selector  string `json:"selector"`
	Text      string `json:"text"`
	Truncated bool   `json:"truncated,omitempty"`
}

// Clicked is the result of ClickElement.
type Clicked struct {
	SessionID string   `json:"session_id"`
	Selector  string   `json:"selector"`
	URL       string   `json:"url"`
	Denials   []Denial `json:"denials,omitempty"`
}

// Screenshot is the result of TakeScreenshot.
type Screenshot struct {
	SessionID   string `json:"session_id"`
	ContentType string `json:"content_type"`
	ImageBase64 string `json:"image_base64"`
	// Truncated is set if the page is larger than the image.
	Truncated bool `json:"truncated,omitempty"`
}
