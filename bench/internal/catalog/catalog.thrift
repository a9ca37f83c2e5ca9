namespace go catalog

struct Item {
  1: i64 id
  2: string name
  3: double price
  4: bool inStock
  5: list<i32> tags
}

service Catalog {
  list<Item> find(1: string query, 2: i64 after, 3: i32 count)
  i32 store(1: list<Item> items)
  i32 upload(1: string name, 2: binary contents)
}
