// Package input reads the files that users hand to the command line. It touches nothing else.
package input

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"
	"golang.org/x/text/transform"
)

// MaxSize is the limit on a file's size. The API server stores no object of half that size.
const MaxSize = 4 << 20

// Stdin is the path that stands for standard input.
const Stdin = "-"

var errTooLarge = fmt.Errorf("is larger than the limit of %d MiB", MaxSize>>20)

// Name is what messages call a path.
func Name(path string) string {
	if path == Stdin {
		return "standard input"
	}
	return path
}

// Read returns the content of a file, or of stdin. It stops reading at MaxSize.
func Read(path string, stdin io.Reader) ([]byte, error) {
	if path != Stdin {
		file, err := os.Open(path) //nolint:gosec // The user names the file.
		if err != nil {
			return nil, err
		}
		defer func() { _ = file.Close() }()
		stdin = file
	}
	data, err := io.ReadAll(io.LimitReader(stdin, MaxSize+1))
	if err != nil {
		return nil, err
	}
	if len(data) > MaxSize {
		return nil, fmt.Errorf("%s: %w", Name(path), errTooLarge)
	}
	return data, nil
}

// Text converts a file to UTF-8 without a byte order mark, and with plain line feeds.
func Text(data []byte) ([]byte, error) {
	if len(data) > MaxSize {
		return nil, errTooLarge
	}
	data, _, err := transform.Bytes(decoder(data), data)
	if err != nil {
		return nil, fmt.Errorf("cannot be decoded: %w; save it as UTF-8", err)
	}
	data = bytes.ReplaceAll(data, []byte("\r\n"), []byte("\n"))
	data = bytes.ReplaceAll(data, []byte("\r"), []byte("\n"))
	// Files that were joined have a mark at the start of each.
	data = bytes.ReplaceAll(bytes.TrimLeft(data, "\ufeff"), []byte("\n\ufeff"), []byte("\n"))
	for offset := 0; offset < len(data); {
		r, size := utf8.DecodeRune(data[offset:])
		if r == 0 || r == utf8.RuneError && size == 1 {
			return nil, errorAt(data, offset, fmt.Sprintf("byte 0x%02x is not text: save the file as UTF-8, uncompressed", data[offset]))
		}
		offset += size
	}
	if len(bytes.TrimSpace(data)) == 0 {
		return nil, errors.New("is empty")
	}
	return data, nil
}

// decoder goes by the byte order mark. BOMOverride would take UTF-32's for UTF-16's.
func decoder(data []byte) transform.Transformer {
	if bytes.HasPrefix(data, []byte("\xff\xfe\x00\x00")) || bytes.HasPrefix(data, []byte("\x00\x00\xfe\xff")) {
		return utf32.UTF32(utf32.BigEndian, utf32.ExpectBOM).NewDecoder()
	}
	return unicode.BOMOverride(transform.Nop)
}

func lineOf(text []byte, offset int) int { return bytes.Count(text[:offset], []byte("\n")) + 1 }

// errorAt counts lines and columns from 1.
func errorAt(text []byte, offset int, message string) error {
	before := text[:min(max(offset, 0), len(text))]
	column := utf8.RuneCount(before[bytes.LastIndexByte(before, '\n')+1:]) + 1
	return fmt.Errorf("line %d, column %d: %s", lineOf(text, len(before)), column, message)
}

// Shorten cuts a user's text to a length that suits a message.
func Shorten(text string) string {
	const limit = 80
	if len(text) <= limit {
		return text
	}
	return string(bytes.ToValidUTF8([]byte(text[:limit]), nil)) + "..."
}
