namespace go iplookup

/** The halves of an IPv6 address. Its first byte is the top byte of high. */
struct IPv6 {
  1: required i64 high
  2: required i64 low
}

/**
 * An address has exactly one field set. Thrift has no unsigned integers, so
 * the top bit is the sign: 192.0.2.1 is 0xC0000201, which is -1073741311.
 */
struct Address {
  1: optional i32 v4
  2: optional IPv6 v6
}

/** A term has an id for programs and a name for people. */
struct Term {
  1: required i32 id
  2: required string name
}

/** An attribute is one thing known about a range, such as its country. */
struct Attribute {
  1: required Term key
  2: required list<Term> values
}

/** The address has neither of its fields set, or both. */
exception InvalidAddress {
  1: required string reason
}

service IPService {
  /**
   * Returns the attributes of the narrowest range that holds the address, or
   * an empty list. Keys and values are in order of id. An IPv4-mapped address
   * (::ffff:192.0.2.1) counts as the IPv4 address in it.
   */
  list<Attribute> lookup(1: Address address) throws (1: InvalidAddress invalid)
}
