package exchange

import (
	"crypto/sha256"
	"crypto/subtle"
	"slices"
	"strings"
)

// Rights are a user's permissions, as lists of topics. An entry that ends in "*" matches every
// topic that starts with the text before it. A nil *Rights allows everything.
type Rights struct {
	Send    []string // for publishing and calling
	Receive []string // for subscribing and serving; an exclusive topic needs both
}

func matchesAnyPattern(patterns []string, topic []byte) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		prefix, isWildcard := strings.CutSuffix(pattern, "*")
		return pattern == string(topic) || isWildcard && len(topic) >= len(prefix) && string(topic[:len(prefix)]) == prefix
	})
}

func (r *Rights) canSend(topic []byte) bool { return r == nil || matchesAnyPattern(r.Send, topic) }
func (r *Rights) canReceive(topic []byte) bool {
	return r == nil || matchesAnyPattern(r.Receive, topic)
}

// A User is the password and the permissions of one account.
type User struct {
	Password string // if empty, the user cannot log in
	Rights   *Rights
}

// Users maps usernames to accounts.
type Users map[string]User

// Authenticate is for Options.Authenticate. Its running time reveals neither a password nor which usernames exist.
func (u Users) Authenticate(username, password string) (*Rights, bool) {
	user := u[username]
	storedHash, givenHash := sha256.Sum256([]byte(user.Password)), sha256.Sum256([]byte(password))
	return user.Rights, subtle.ConstantTimeCompare(storedHash[:], givenHash[:]) == 1 && user.Password != ""
}
