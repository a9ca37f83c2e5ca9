package redisstore

import (
	"context"
	"embed"
	"fmt"
	"strings"

	"github.com/redis/rueidis"
)

//go:embed lua
var sources embed.FS

// These name the sources that precede each kind of operation.
const (
	readChecks  = "info primary "
	writeChecks = readChecks + "writable "
	storeChecks = writeChecks + "eviction durable "
	leaseChecks = writeChecks + "clock recovery "
)

// readSources concatenates the files of lua/ whose names are in a list separated by spaces.
func readSources(names string) string {
	var text []byte
	for name := range strings.FieldsSeq(names) {
		part, err := sources.ReadFile("lua/" + name + ".lua")
		if err != nil {
			panic(err)
		}
		text = append(text, part...)
	}
	return string(text)
}

type scripts struct {
	checkEviction                      *rueidis.Lua
	get, put, delete, add, addZero     *rueidis.Lua
	lock, extend, getLockData, publish *rueidis.Lua
	register, unregister, listHolders  *rueidis.Lua
	enqueue, claim, settle, inspect    *rueidis.Lua
}

func newScripts(opts Options) scripts {
	settings := fmt.Sprintf("local allowDataLoss, recoveryDelay = %t, %s\n", opts.AllowDataLoss, formatMicros(max(opts.RecoveryDelay, 0)))
	load := func(names string) *rueidis.Lua { return rueidis.NewLuaScript(settings + readSources(names)) }
	return scripts{
		checkEviction: load("info eviction"),
		get:           load(readChecks + "get"),
		put:           load(storeChecks + "put"),
		delete:        load(writeChecks + "durable delete"),
		add:           load(storeChecks + "add"),
		addZero:       load(writeChecks + "eviction add"),
		lock:          load(leaseChecks + "eviction token lock"),
		extend:        load(writeChecks + "extend"),
		getLockData:   load(readChecks + "lockdata"),
		publish:       load(readChecks + "publish"),
		register:      load(leaseChecks + "token register"),
		unregister:    load(writeChecks + "unregister"),
		listHolders:   load(readChecks + "clock recovery holders"),
		enqueue:       load(storeChecks + "clock queue enqueue"),
		claim:         load(leaseChecks + "token queue claim"),
		settle:        load(leaseChecks + "queue settle"),
		inspect:       load(readChecks + "clock queue inspect"),
	}
}

func (c *conn) runScript(ctx context.Context, script *rueidis.Lua, keys []string, args ...string) (rueidis.RedisMessage, error) {
	return c.roundTrip(ctx, func() rueidis.RedisResult { return script.Exec(ctx, c.client, keys, args) })
}

// decodeInteger returns the value of an integer reply.
func decodeInteger(reply rueidis.RedisMessage, err error) (int64, error) {
	if err != nil {
		return 0, err
	}
	var d decoder
	n := d.int(reply)
	return n, d.err
}

// A decoder converts the parts of a script's reply. After any type mismatch, err is errFormat.
type decoder struct{ err error }

func (d *decoder) recordError(err error) {
	if d.err == nil && err != nil {
		d.err = errFormat
	}
}

func (d *decoder) int(m rueidis.RedisMessage) int64 {
	n, err := m.ToInt64()
	d.recordError(err)
	return n
}

func (d *decoder) string(m rueidis.RedisMessage) string {
	s, err := m.ToString()
	d.recordError(err)
	return s
}

func (d *decoder) array(m rueidis.RedisMessage) []rueidis.RedisMessage {
	all, err := m.ToArray()
	d.recordError(err)
	return all
}

// tuple returns the n elements of m. If m has another length, it sets d.err and returns n zero values.
func (d *decoder) tuple(m rueidis.RedisMessage, n int) []rueidis.RedisMessage {
	all := d.array(m)
	if len(all) != n {
		d.recordError(errFormat)
		return make([]rueidis.RedisMessage, n)
	}
	return all
}
