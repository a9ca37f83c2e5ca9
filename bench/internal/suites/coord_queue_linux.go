package suites

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/rueidis"

	"github.com/baton/baton/bench/internal/harness"
	"github.com/baton/baton/bench/internal/report"
	"github.com/baton/baton/bench/internal/servers"
	"github.com/baton/baton/mesh/coord"
)

const (
	queueSessionCount = 1000
	queueBodyBytes    = 100

	goRedisRow = "Streams, go-redis"
	rueidisRow = "Streams, rueidis"
)

// A queueClient sends a batch of n messages, and receives and acknowledges one, in three round trips.
type queueClient interface {
	send(ctx context.Context, n int) error
	receiveAndAck(ctx context.Context, n int) (receivedCount int, err error)
}

// timeMessages passes total messages through client, and returns the microseconds per message.
func timeMessages(ctx context.Context, client queueClient, total, batch int) (float64, error) {
	start := time.Now()
	for range total / batch {
		if err := client.send(ctx, batch); err != nil {
			return 0, err
		}
		if receivedCount, err := client.receiveAndAck(ctx, batch); err != nil || receivedCount != batch {
			return 0, errors.Join(err, fmt.Errorf("received %d messages, expected %d", receivedCount, batch))
		}
	}
	return computeMicrosPerOp(start, total), nil
}

type batonQueueClient struct {
	queue         *coord.Queue
	body          []byte
	sentCount     int
	getSessionKey func(n int) string
}

func newBatonQueueClient(node *coord.Node, name string) *batonQueueClient {
	return &batonQueueClient{
		queue: node.Queue(name, &coord.QueueOptions{MaxDepth: -1}), body: servers.NewBody(queueBodyBytes),
		getSessionKey: func(n int) string { return strconv.Itoa(n % queueSessionCount) },
	}
}

func (client *batonQueueClient) send(ctx context.Context, n int) error {
	batch := make([]coord.Message, n)
	for i := range batch {
		batch[i] = coord.Message{Session: client.getSessionKey(client.sentCount), Body: client.body}
		client.sentCount++
	}
	return client.queue.Send(ctx, batch...)
}

func (client *batonQueueClient) receiveAndAck(ctx context.Context, n int) (int, error) {
	deliveries, err := client.queue.Poll(ctx, n)
	if err != nil {
		return 0, err
	}
	return len(deliveries), client.queue.Ack(ctx, deliveries...)
}

// The consumer groups pipeline XADD, with approximate trimming to bound the stream, read
// with COUNT, and acknowledge a batch with one XACK.
const maxStreamLength = 100_000

type goRedisQueueClient struct {
	client *redis.Client
	body   string
}

func (client goRedisQueueClient) send(ctx context.Context, n int) error {
	pipe := client.client.Pipeline()
	for range n {
		pipe.XAdd(ctx, &redis.XAddArgs{Stream: goRedisRow, MaxLen: maxStreamLength, Approx: true, Values: []string{"body", client.body}})
	}
	_, err := pipe.Exec(ctx)
	return err
}

func (client goRedisQueueClient) receiveAndAck(ctx context.Context, n int) (int, error) {
	streams, err := client.client.XReadGroup(ctx, &redis.XReadGroupArgs{
		Group: "g", Consumer: "c", Streams: []string{goRedisRow, ">"}, Count: int64(n), Block: -1,
	}).Result()
	if err != nil {
		return 0, err
	}
	ids := make([]string, 0, n)
	for _, entry := range streams[0].Messages {
		ids = append(ids, entry.ID)
	}
	return len(ids), client.client.XAck(ctx, goRedisRow, "g", ids...).Err()
}

type rueidisQueueClient struct {
	client rueidis.Client
	body   string
}

func (client rueidisQueueClient) send(ctx context.Context, n int) (err error) {
	commands, length := make([]rueidis.Completed, n), strconv.Itoa(maxStreamLength)
	for i := range commands {
		commands[i] = client.client.B().Xadd().Key(rueidisRow).Maxlen().Almost().Threshold(length).Id("*").FieldValue().FieldValue("body", client.body).Build()
	}
	for _, result := range client.client.DoMulti(ctx, commands...) {
		err = errors.Join(err, result.Error())
	}
	return err
}

func (client rueidisQueueClient) receiveAndAck(ctx context.Context, n int) (int, error) {
	streams, err := client.client.Do(ctx, client.client.B().Xreadgroup().Group("g", "c").Count(int64(n)).Streams().Key(rueidisRow).Id(">").Build()).AsXReadSlices()
	if err != nil {
		return 0, err
	}
	ids := make([]string, 0, n)
	for _, entry := range streams[rueidisRow] {
		ids = append(ids, entry.ID)
	}
	return len(ids), client.client.Do(ctx, client.client.B().Xack().Key(rueidisRow).Group("g").Id(ids...).Build()).Error()
}

func measureQueueThroughput(s *harness.Session, t *report.Table, addr string) error {
	node, closeNode, err := joinCoord(s, addr)
	if err != nil {
		return err
	}
	defer closeNode()
	goRedis := redis.NewClient(&redis.Options{Addr: addr})
	defer goRedis.Close()
	client, err := rueidis.NewClient(rueidis.ClientOption{InitAddress: []string{addr}})
	if err != nil {
		return err
	}
	defer client.Close()
	for _, stream := range []string{goRedisRow, rueidisRow} {
		if err := goRedis.XGroupCreateMkStream(s.Ctx, stream, "g", "0").Err(); err != nil {
			return err
		}
	}
	body := string(servers.NewBody(queueBodyBytes))
	queueClients := map[string]queueClient{batonRow: newBatonQueueClient(node, "q"), goRedisRow: goRedisQueueClient{goRedis, body}, rueidisRow: rueidisQueueClient{client, body}}
	t.AddNote("one producer and consumer, bodies of %d bytes, and no AOF; a consumer group does not preserve order", queueBodyBytes)
	for _, size := range []struct{ batch, total int }{{1, 300}, {10, 2000}, {100, 5000}} {
		column := fmt.Sprintf("messages/s in batches of %d", size.batch)
		err := s.MeasureRows(t, column, s.SelectByMode(41, 13, 1), []string{batonRow, goRedisRow, rueidisRow}, func(row string) (float64, error) {
			// The context is not cancellable, so that every client takes its fastest path.
			microsPerMessage, err := timeMessages(context.WithoutCancel(s.Ctx), queueClients[row], size.total, size.batch)
			return 1e6 / microsPerMessage, err
		})
		if err != nil {
			return err
		}
		t.CheckRatioAtLeast(column, batonRow, 0.5, goRedisRow)
		t.CheckRatioAtLeast(column, batonRow, 0.5, rueidisRow)
	}
	return nil
}

// measureQueueDepths passes messages through queues whose depth stays constant.
func measureQueueDepths(s *harness.Session, t *report.Table, addr string) error {
	const column, batch, maxCostRatio = "µs for a message", 100, 1.25
	node, closeNode, err := joinCoord(s, addr)
	if err != nil {
		return err
	}
	defer closeNode()
	maxDepth := s.SelectUnlessQuick(1_000_000, 10_000)
	rows := []string{"Baton, 1000 queued", fmt.Sprintf("Baton, %d queued", maxDepth), fmt.Sprintf("Baton, %d queued, 90%% in one session", maxDepth)}
	queueClients := make(map[string]queueClient)
	for i, row := range rows {
		client := newBatonQueueClient(node, row)
		queueClients[row] = client
		depth, getUniformKey := maxDepth, client.getSessionKey
		if i == 0 {
			depth = queueSessionCount
		}
		for client.sentCount < depth {
			client.getSessionKey = getUniformKey
			if i == 2 && client.sentCount < depth/10*9 {
				client.getSessionKey = func(int) string { return "0" }
			}
			if err := client.send(s.Ctx, coord.MaxBatch); err != nil {
				return err
			}
		}
	}
	defer t.CheckRatioAtMost(column, rows[2], maxCostRatio, rows[0])
	defer t.CheckRatioAtMost(column, rows[1], maxCostRatio, rows[0])
	t.AddNote("the cost counts as constant if it stays within %.2fx at 1,000 times the depth", maxCostRatio)
	return s.MeasureRows(t, column, s.SelectByMode(41, 11, 1), rows, func(row string) (float64, error) { return timeMessages(s.Ctx, queueClients[row], 5000, batch) })
}
