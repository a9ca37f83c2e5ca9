// Crosscheck type-checks the module for each OS/ARCH that it is given. Compiling
// would prove the same, but builds the standard library for each, which takes far longer.
package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

func main() {
	for _, target := range os.Args[1:] {
		system, arch, _ := strings.Cut(target, "/")
		if err := checkTarget(system, arch); err != nil {
			log.Fatalf("%s: %v", target, err)
		}
	}
}

// A listedPackage is a package as go list describes it.
type listedPackage struct {
	ImportPath, Dir string
	GoFiles         []string
	ImportMap       map[string]string
	DepOnly         bool

	checked map[string]*types.Package
}

func (p *listedPackage) Import(path string) (*types.Package, error) {
	if path == "unsafe" {
		return types.Unsafe, nil
	}
	return p.checked[cmp.Or(p.ImportMap[path], path)], nil
}

func checkTarget(system, arch string) error {
	list := exec.Command("go", "list", "-deps", "-json=ImportPath,Dir,GoFiles,ImportMap,DepOnly", "./...")
	list.Env, list.Stderr = append(os.Environ(), "GOOS="+system, "GOARCH="+arch, "CGO_ENABLED=0"), os.Stderr
	out, err := list.Output()
	checked, fset := map[string]*types.Package{}, token.NewFileSet()
	// Each package comes after those that it imports.
	for packages := json.NewDecoder(bytes.NewReader(out)); err == nil && packages.More(); {
		p := &listedPackage{checked: checked}
		err = packages.Decode(p)
		if err == nil {
			checked[p.ImportPath], err = p.typeCheck(fset, arch)
		}
	}
	return err
}

func (p *listedPackage) typeCheck(fset *token.FileSet, arch string) (_ *types.Package, err error) {
	files := make([]*ast.File, len(p.GoFiles))
	for i, name := range p.GoFiles {
		files[i], err = parser.ParseFile(fset, filepath.Join(p.Dir, name), nil, parser.SkipObjectResolution)
		if err != nil {
			return nil, err
		}
	}
	config := types.Config{Importer: p, Sizes: types.SizesFor("gc", arch), IgnoreFuncBodies: p.DepOnly}
	return config.Check(p.ImportPath, fset, files, nil)
}
