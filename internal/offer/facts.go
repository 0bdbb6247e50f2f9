package offer

// Input is what the plan was made from.
func (p *Plan) Input() Input { return p.in }

// Fabric is the attribute of that name, for one device.
func (p *Plan) Fabric(s *Status) string {
	port, _ := s.Device.BestPort()
	return p.fabric(nic{Status: s, port: port})
}
