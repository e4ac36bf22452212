package rules_test

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// isMessage reports whether an expression holds a fault's text, or a variable that was set from such text.
// It goes by the names of fields and methods, so it also holds other types with a Cause or a Remedy to the rule.
func isMessage(expression ast.Expr, copies map[string]bool) bool {
	switch e := expression.(type) {
	case *ast.Ident:
		return copies[e.Name]
	case *ast.SelectorExpr:
		return e.Sel.Name == "Cause" || e.Sel.Name == "Remedy"
	case *ast.ParenExpr:
		return isMessage(e.X, copies)
	case *ast.SliceExpr:
		return isMessage(e.X, copies)
	case *ast.BinaryExpr:
		return e.Op == token.ADD && (isMessage(e.X, copies) || isMessage(e.Y, copies))
	case *ast.CallExpr:
		method, isMethod := e.Fun.(*ast.SelectorExpr)
		if !isMethod {
			return false
		}
		if slices.Contains([]string{"ToLower", "ToUpper", "TrimSpace"}, method.Sel.Name) && len(e.Args) == 1 {
			return isMessage(e.Args[0], copies)
		}
		return method.Sel.Name == "Message" || method.Sel.Name == "ForAdmins"
	}
	return false
}

// isText allows the empty string, since code may ask whether a fault has a remedy.
func isText(expression ast.Expr) bool {
	literal, isLiteral := expression.(*ast.BasicLit)
	return isLiteral && literal.Kind == token.STRING && len(literal.Value) > len(`""`)
}

// readsOfMessages finds where a file searches, splits or compares a fault's text.
func readsOfMessages(file *ast.File) (found []token.Pos) {
	searches := regexp.MustCompile(`^(Contains|Cut|Has(Prefix|Suffix)|(Last)?Index|Split|Fields|Count|EqualFold|` +
		`Trim(Prefix|Suffix)|Replace|Match|Find|Sscan)`)
	copies := map[string]bool{}
	message := func(e ast.Expr) bool { return isMessage(e, copies) }
	ast.Inspect(file, func(node ast.Node) bool {
		reads := false
		switch n := node.(type) {
		case *ast.FuncDecl:
			clear(copies)
		case *ast.AssignStmt:
			for i, value := range n.Rhs {
				if name, isName := n.Lhs[i].(*ast.Ident); isName && message(value) {
					copies[name.Name] = true
				}
			}
		case *ast.CallExpr:
			called, isSelector := n.Fun.(*ast.SelectorExpr)
			reads = isSelector && searches.MatchString(called.Sel.Name) && slices.ContainsFunc(n.Args, message)
		case *ast.BinaryExpr:
			reads = (n.Op == token.EQL || n.Op == token.NEQ) && (message(n.X) && isText(n.Y) || message(n.Y) && isText(n.X))
		case *ast.SwitchStmt:
			reads = message(n.Tag)
		}
		if reads {
			found = append(found, node.Pos())
		}
		return true
	})
	return found
}

// mayReadText names the exceptions. Package fault joins the text, so it may take it apart.
// report_custom.go shortens the messages of CRDs' rules for display, and those have no type.
func mayReadText(path string) bool {
	return strings.HasSuffix(path, "/base/fault/fault.go") || strings.HasSuffix(path, "/manifest/report_custom.go")
}

func TestNoCodeReadsAFaultsText(t *testing.T) {
	files, checked := token.NewFileSet(), 0
	for _, root := range []string{"../../internal", "../../cmd"} {
		err := filepath.WalkDir(root, func(path string, _ fs.DirEntry, err error) error {
			if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") || mayReadText(path) {
				return err
			}
			file, err := parser.ParseFile(files, path, nil, parser.SkipObjectResolution)
			if err != nil {
				return err
			}
			checked++
			for _, at := range readsOfMessages(file) {
				t.Errorf("%s reads a fault's text; decide by its Reason or another field", files.Position(at))
			}
			return nil
		})
		if err != nil {
			t.Fatal(err)
		}
	}
	if checked == 0 {
		t.Error("no source file was found")
	}
}

func TestTheRuleOnFaultsTextKnowsEachForm(t *testing.T) {
	for code, breaks := range map[string]bool{
		`strings.Contains(f.Message(), "Secret")`:          true,
		`strings.HasPrefix(strings.ToLower(f.Cause), "a")`: true,
		`text := f.Remedy; strings.Cut(text, "; ")`:        true,
		`pattern.MatchString(f.ForAdmins())`:               true,
		`_ = f.Cause == "gone"`:                            true,
		`switch f.Message() {}`:                            true,
		`_ = f.Remedy == ""`:                               false,
		`strings.Contains(f.Reason, "Err")`:                false,
		`cmp.Compare(f.Message(), g.Message())`:            false,
		`fmt.Println(f.Message())`:                         false,
	} {
		file, err := parser.ParseFile(token.NewFileSet(), "", "package p; func _() {"+code+"}", parser.SkipObjectResolution)
		if err != nil {
			t.Fatal(err)
		}
		if got := len(readsOfMessages(file)) > 0; got != breaks {
			t.Errorf("%s: the rule is broken: %t, want %t", code, got, breaks)
		}
	}
}
