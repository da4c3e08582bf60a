package tui

import (
	"fmt"
	"strings"

	"github.com/escrow/escrow/internal/terminal"
)

const (
	minWidth, minHeight = 20, 10
	sideBySideWidth     = 130
)

// panes is a list and the diff of its current row.
type panes struct {
	*list
	detail   *detail
	inDetail bool
}

func (p *panes) detailIsStale() bool { return p.detail == nil || p.detail.of != p.current() }

func (p *panes) press(key terminal.Key) {
	scrollDetail := func(key terminal.Key) {
		if d := p.detail; !p.detailIsStale() {
			d.top, _ = scrolled(d.top, d.height, d.lastTop(), key)
		}
	}
	switch {
	case key == '\t':
		p.inDetail = !p.inDetail
	case key == ' ':
		scrollDetail(terminal.KeyPageDown)
	case key == 'b':
		scrollDetail(terminal.KeyPageUp)
	case p.inDetail && key == terminal.KeyLeft:
		p.inDetail = false
	case p.inDetail:
		scrollDetail(key)
	default:
		p.list.press(key)
	}
}

func (p *panes) draw(c *canvas, in area) {
	listArea, rule := in, in
	if in.width >= sideBySideWidth {
		listArea.width = in.width * 2 / 5
		rule.x, rule.width = listArea.width+1, in.width-listArea.width-1
	} else {
		listArea.height = min(len(p.rows), max(in.height*2/5, 1))
		if p.inDetail {
			listArea.height = min(listArea.height, 1)
		}
		rule.y += listArea.height
	}
	detailArea := area{rule.x, rule.y + 1, rule.width, in.y + in.height - rule.y - 1}
	p.list.draw(c, listArea, !p.inDetail)

	position := fmt.Sprintf("── row %d of %d ", p.cursor+1, len(p.rows))
	if d := p.detail; !p.detailIsStale() {
		d.draw(c, detailArea)
		if d.lastTop() > 0 {
			position += fmt.Sprintf("── diff %d%%, Space for more ", 100*(d.top+d.height)/len(d.wrapped))
		}
	}
	position, _, _ = cut(position+strings.Repeat("─", rule.width), rule.width)
	base := faint
	if p.inDetail {
		base = inverse
	}
	c.put(rule, 0, line{{plain, position}}, base)
}
