package uwsgiwire

import "github.com/baton/baton/internal/http1"

// HeaderPrefix starts the name of each variable that carries an HTTP header.
const HeaderPrefix = "HTTP_"

// AppendVarName appends the name of the variable that carries a header.
func AppendVarName[T http1.ByteSeq](dst []byte, header T) []byte {
	if !http1.EqualFold(header, "content-type") && !http1.EqualFold(header, "content-length") {
		dst = append(dst, HeaderPrefix...)
	}
	for i := range len(header) {
		if c := header[i]; c == '-' {
			dst = append(dst, '_')
		} else {
			dst = append(dst, http1.ToUpper(c))
		}
	}
	return dst
}

// IsFilteredVar reports whether the variable called key is hidden from handlers.
func IsFilteredVar[T http1.ByteSeq](key T) bool {
	switch string(key) {
	case "HTTP_PROXY": // a client must not set the proxy of a program that exports the variables to its environment
		return true
	case "HTTP_CONTENT_TYPE", "HTTP_CONTENT_LENGTH": // duplicates of CONTENT_TYPE and CONTENT_LENGTH
		return true
	case "HTTP_TRANSFER_ENCODING": // the front end has decoded the body
		return true
	}
	return false
}

// GetValueSeparator returns the string that joins the values of a repeated header in the variable called name.
func GetValueSeparator(name string) string {
	if name == "HTTP_COOKIE" {
		return "; "
	}
	return ", "
}
