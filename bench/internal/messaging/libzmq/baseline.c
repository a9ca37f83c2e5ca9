// The libzmq baseline of the zmtp suite: baseline oneway|fanout|roundtrip SIZE COUNT WINDOW RECEIVERS.
// It prints the seconds that COUNT messages took. Each side has its own context, as two programs would.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <zmq.h>

static int size, count, window, receiver_count;
static char *body;
static void **receiver_sockets;

static int check_result(int result) {
  if (result < 0) {
    fprintf(stderr, "%s\n", zmq_strerror(zmq_errno()));
    exit(1);
  }
  return result;
}

static void set_option(void *socket, int option, int value) { check_result(zmq_setsockopt(socket, option, &value, sizeof value)); }

static double get_seconds(void) {
  struct timespec t;
  clock_gettime(CLOCK_MONOTONIC, &t);
  return t.tv_sec + t.tv_nsec / 1e9;
}

// receive_messages receives n messages, not counting the one-byte probes.
static void receive_messages(void *socket, int n, int echo) {
  zmq_msg_t m;
  zmq_msg_init(&m);
  while (n > 0) {
    n -= check_result(zmq_msg_recv(&m, socket, 0)) == size;
    if (echo) check_result(zmq_msg_send(&m, socket, 0));
  }
  zmq_msg_close(&m);
}

static void *run_receiver(void *echo) {
  receive_messages(receiver_sockets[0], 2 * count, echo != NULL);
  return NULL;
}

static void send_fan_out(void *sender) {
  for (int sent = 0; sent <= count; sent += window) {
    for (int i = 0; i < window && sent < count; i++) check_result(zmq_send(sender, body, size, 0));
    for (int r = 0; r < receiver_count && sent > 0; r++) receive_messages(receiver_sockets[r], window, 0);
  }
}

int main(int argc, char **argv) {
  if (argc != 6) return 2;
  int fanout = !strcmp(argv[1], "fanout"), roundtrip = !strcmp(argv[1], "roundtrip");
  size = atoi(argv[2]), count = atoi(argv[3]), window = atoi(argv[4]), receiver_count = atoi(argv[5]);
  body = calloc(size, 1), receiver_sockets = calloc(receiver_count, sizeof *receiver_sockets);
  void *sender = zmq_socket(zmq_ctx_new(), fanout ? ZMQ_PUB : roundtrip ? ZMQ_REQ : ZMQ_PUSH), *context = zmq_ctx_new();
  char endpoint[100];
  size_t length = sizeof endpoint;
  set_option(sender, ZMQ_SNDHWM, fanout ? 0 : 2 * window);
  set_option(sender, ZMQ_RCVTIMEO, 10000);
  check_result(zmq_bind(sender, "tcp://127.0.0.1:*"));
  check_result(zmq_getsockopt(sender, ZMQ_LAST_ENDPOINT, endpoint, &length));
  for (int r = 0; r < receiver_count; r++) {
    receiver_sockets[r] = zmq_socket(context, fanout ? ZMQ_SUB : roundtrip ? ZMQ_REP : ZMQ_PULL);
    set_option(receiver_sockets[r], ZMQ_RCVHWM, 2 * window);
    set_option(receiver_sockets[r], ZMQ_RCVTIMEO, 10000);
    if (fanout) check_result(zmq_setsockopt(receiver_sockets[r], ZMQ_SUBSCRIBE, "", 0));
    check_result(zmq_connect(receiver_sockets[r], endpoint));
  }
  pthread_t thread;
  if (!fanout) pthread_create(&thread, NULL, run_receiver, roundtrip ? body : NULL);
  for (int r = 0; fanout && r < receiver_count; r++) {
    zmq_pollitem_t item = {receiver_sockets[r], 0, ZMQ_POLLIN, 0};
    do check_result(zmq_send(sender, body, 1, 0));
    while (check_result(zmq_poll(&item, 1, 5)) == 0);
  }
  double start = 0;
  for (int pass = 0; pass < 2; pass++) { // the first pass is a warm-up
    start = get_seconds();
    if (fanout) send_fan_out(sender);
    for (int i = 0; !fanout && i < count; i++) {
      check_result(zmq_send(sender, body, size, 0));
      if (roundtrip) receive_messages(sender, 1, 0);
    }
  }
  if (!fanout) pthread_join(thread, NULL);
  printf("%.9f\n", get_seconds() - start);
  return 0;
}
