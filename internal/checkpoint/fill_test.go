package checkpoint_test

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"reflect"
)

// filler gives every exported field a value that no other has, so that fields which swap places show.
type filler struct{ n int }

func (f *filler) fill(v reflect.Value, name string) {
	f.n++
	addr := netip.AddrFrom4([4]byte{10, 0, byte(f.n >> 8), byte(f.n)})
	switch v.Interface().(type) {
	case netip.Addr:
		v.Set(reflect.ValueOf(addr))
		return
	case netip.Prefix:
		v.Set(reflect.ValueOf(netip.PrefixFrom(addr, 16)))
		return
	case json.RawMessage:
		v.SetBytes([]byte(`{"type":"host-local"}`))
		return
	}
	switch v.Kind() {
	case reflect.Struct:
		for field, value := range v.Fields() {
			if field.IsExported() {
				f.fill(value, field.Name)
			}
		}
	case reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		f.fill(v.Elem(), name)
	case reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		f.fill(v.Index(0), name)
	case reflect.Map:
		key, value := reflect.New(v.Type().Key()).Elem(), reflect.New(v.Type().Elem()).Elem()
		f.fill(key, "key")
		f.fill(value, name)
		v.Set(reflect.MakeMap(v.Type()))
		v.SetMapIndex(key, value)
	case reflect.String:
		v.SetString(fmt.Sprintf("%s-%d", name, f.n))
	case reflect.Bool:
		v.SetBool(true)
	case reflect.Uint8, reflect.Uint16, reflect.Uint32:
		v.SetUint(uint64(f.n%250 + 1))
	default:
		v.SetInt(int64(f.n))
	}
}
