package input

import (
	"bytes"
	"cmp"
	jsonv1 "encoding/json"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"reflect"
	"strings"
	"unicode/utf8"
)

const jsonWhitespace = " \t\r\n"

// V1Options make encoding/json/v2 decode as v1 does, which the device plugins use: names match in any case, a name may
// be repeated, and null leaves an earlier value unchanged. Errors are those of v2, with a JSON pointer and a byte offset.
var V1Options = json.JoinOptions(jsonv1.DefaultOptionsV1(), jsonv1.ReportErrorsWithLegacySemantics(false))

// Unmarshal decodes text into the value that into points to, with V1Options. Its errors give the line and column.
func Unmarshal(text []byte, into any) error {
	return locateError(text, json.Unmarshal(text, into, V1Options))
}

// locateError rewrites err, an error from decoding text, as a message with the line, the column and the cause.
func locateError(text []byte, err error) error {
	if typeErr, ok := errors.AsType[*json.SemanticError](err); ok {
		return errorAt(text, int(typeErr.ByteOffset), DescribeTypeError(text, typeErr, "the value"))
	}
	syntaxErr, ok := errors.AsType[*jsontext.SyntacticError](err)
	if !ok {
		return err
	}
	offset := int(syntaxErr.ByteOffset)
	switch {
	case errors.Is(err, io.ErrUnexpectedEOF):
		return errorAt(text, len(bytes.TrimRight(text, jsonWhitespace)), "invalid JSON: it ends before all brackets and quotes are closed")
	case errors.Is(err, jsontext.ErrDuplicateName):
		path, _ := formatPath(text[:offset], syntaxErr.JSONPointer)
		return errorAt(text, offset, fmt.Sprintf("duplicate field %q", Shorten(path)))
	}
	offset = skipTrailingComma(text, offset)
	return errorAt(text, offset, "invalid JSON: "+describeSyntaxError(text, offset, syntaxErr.Err))
}

// skipTrailingComma returns the offset of the closing bracket if text has a trailing comma at offset, and otherwise
// offset. jsontext reports a trailing comma at either of the two, depending on the method that reads it.
func skipTrailingComma(text []byte, offset int) int {
	rest, isComma := bytes.CutPrefix(text[offset:], []byte(","))
	rest = bytes.TrimLeft(rest, jsonWhitespace)
	if !isComma || len(rest) == 0 || rest[0] != '}' && rest[0] != ']' {
		return offset
	}
	if _, err := readTokens(text[:offset+1]); !errors.Is(err, io.ErrUnexpectedEOF) {
		return offset // The comma follows no value, as in {,} or {"a",}.
	}
	return len(text) - len(rest)
}

// readTokens reads text up to its end or its first syntax error. It returns the decoder and the error that stopped it.
func readTokens(text []byte) (*jsontext.Decoder, error) {
	decoder := jsontext.NewDecoder(bytes.NewReader(text), V1Options)
	for {
		if _, err := decoder.ReadToken(); err != nil {
			return decoder, err
		}
	}
}

// formatPath converts pointer to a field path such as spec.rules[0].name. prefix is the text before the name or value that
// pointer refers to, which tells an array index from a numeric name. isItem is true if the path ends with an index.
func formatPath(prefix []byte, pointer jsontext.Pointer) (path string, isItem bool) {
	decoder, _ := readTokens(prefix) // It ends inside the arrays and objects that pointer goes through.
	var builder strings.Builder
	depth := 0
	for token := range pointer.Tokens() {
		depth++
		kind, _ := decoder.StackIndex(min(depth, decoder.StackDepth()))
		isItem = kind == jsontext.KindBeginArray
		switch {
		case isItem:
			builder.WriteString("[" + token + "]")
		case depth > 1:
			builder.WriteString("." + token)
		default:
			builder.WriteString(token)
		}
	}
	return builder.String(), isItem
}

// describeSyntaxError names the common mistakes in JSON that was edited by hand. For any other, it returns the text of err.
func describeSyntaxError(text []byte, offset int, err error) string {
	r, _ := utf8.DecodeRune(text[offset:])
	switch {
	case (r == '}' || r == ']') && bytes.HasSuffix(bytes.TrimSpace(text[:offset]), []byte(",")):
		return fmt.Sprintf("remove the comma before %q", r)
	case r == '/' || r == '#':
		return fmt.Sprintf("unexpected %q: JSON has no comments", r)
	case r == '\'' || r == '“' || r == '”' || r == '‘' || r == '’':
		return fmt.Sprintf("unexpected %c: JSON needs straight double quotes", r)
	case r >= utf8.RuneSelf:
		return fmt.Sprintf("unexpected character %+q", r)
	}
	return err.Error()
}

// DescribeTypeError returns the field path, the expected type and the actual type for err, an error from decoding text.
// rootName is what the message calls the top-level value.
func DescribeTypeError(text []byte, err *json.SemanticError, rootName string) string {
	path, isItem := formatPath(text[:err.ByteOffset], err.JSONPointer)
	subject := Shorten(cmp.Or(path, rootName))
	if isItem {
		subject = "each item of " + Shorten(cmp.Or(path[:strings.LastIndexByte(path, '[')], rootName))
	}
	actual := err.JSONKind.String()
	switch err.JSONKind {
	case jsontext.KindTrue, jsontext.KindFalse:
		actual = "bool"
	case jsontext.KindBeginArray:
		actual = "array"
	case jsontext.KindBeginObject:
		actual = "object"
	}
	if len(err.JSONValue) > 0 {
		actual += " " + string(err.JSONValue)
	}
	return formatTypeError(subject, err.GoType, actual)
}

// formatTypeError says that subject must be of type expected, without Go's names for types.
func formatTypeError(subject string, expected reflect.Type, actual string) string {
	description := "a whole number"
	switch expected.Kind() {
	case reflect.Struct, reflect.Map:
		description = "an object"
	case reflect.Slice:
		description = "a list"
	case reflect.String:
		description = "text in quotes"
	case reflect.Bool:
		description = "true or false"
	}
	return fmt.Sprintf("%s must be %s, but is a JSON %s", subject, description, Shorten(actual))
}
