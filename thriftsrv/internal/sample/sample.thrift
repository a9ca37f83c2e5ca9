// The services that thriftsrv's tests call. Thrift 0.17 must compile this file
// too, so it has no uuid.

namespace go sample
namespace py sample

typedef i64 Stamp

enum Colour {
  RED = 1,
  BLUE = 7,
}

union Choice {
  1: i32 number
  2: string word
}

// A Node nests as deeply as its sender likes.
struct Node {
  1: optional Node child
}

struct Value {
  1: required bool flag
  2: i8 tiny
  3: i16 small
  4: i32 medium = 42
  5: Stamp large
  6: double real
  7: string text
  8: binary data
  9: Colour colour
  10: list<i64> numbers
  11: set<string> names
  // A jump of more than 15 makes the compact protocol spell the id out.
  300: map<i32, list<map<string, bool>>> table
  301: optional Choice choice
  302: optional Node chain
  303: optional list<Node> forest
}

exception Refusal {
  1: string reason
}

service Base {
  Value echo(1: Value value)
}

service Sample extends Base {
  // run does what the test has arranged.
  string run(1: string text) throws (1: Refusal refusal)
  // fire is run with no reply.
  oneway void fire(1: string text)
}

service Second {
  void check(1: bool ok) throws (1: Refusal refusal)
}
