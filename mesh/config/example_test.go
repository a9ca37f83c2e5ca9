package config_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/baton/baton/mesh/config"
)

func Example() {
	s, err := config.Load(context.Background(), &config.Options{Component: "shop", File: "testdata/shop.ini"})
	if err != nil {
		log.Fatal(err)
	}
	period, err := s.Get("report_every", time.Minute)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(period, "from", s.Source("report_every"))
	fmt.Println(s.Get("retries", 3))
	fmt.Println(s.Get("verbose", false))
	// Output:
	// 30s from testdata/shop.ini [general]
	// 3 <nil>
	// true <nil>
}
