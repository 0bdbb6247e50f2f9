// Package doccheck holds the tests that compare the README and the docs with the product. They read the repository's
// files, and need no cluster and no network.
package doccheck
