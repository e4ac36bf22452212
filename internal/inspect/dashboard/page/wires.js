// Draws the lines, called wires, that connect the boxes of a diagram. A box names the boxes that lead to it in data-from.
import {el, svg, update, withAttributes} from './dom.js';

// box makes one box of a diagram. Its id is unique in the diagram, and from has the ids of the boxes that lead to it.
export function box(health, {id = '', from = []}, ...content) {
  return withAttributes(el('div', `node ${health}`, content), {'data-id': id, 'data-from': from.join(' '), 'data-health': health});
}

// diagram makes an element whose boxes drawWires connects.
export const diagram = (classes, ...columns) => el('div', `diagram ${classes}`, svg('svg', {class: 'wires', 'aria-hidden': true}), columns);

// drawWires draws the wires of every diagram on the page.
// It measures all boxes before it changes the page, so that the browser computes the layout only once.
export function drawWires() {
  const diagrams = [...document.querySelectorAll('.diagram')];
  const wires = diagrams.map(wiresOf);
  diagrams.forEach((element, i) => update(element.firstChild, wires[i]));
}

// wiresOf makes a diagram's wires. Each wire has the colour of the box that it leads to.
function wiresOf(element) {
  const origin = element.getBoundingClientRect();
  const boxes = [...element.querySelectorAll('.node')];
  const byId = new Map(boxes.map(each => [each.dataset.id, each]));
  // Healthy wires are drawn last, so they are on top where wires overlap.
  boxes.sort((a, b) => (a.dataset.health === 'healthy') - (b.dataset.health === 'healthy'));
  return boxes.flatMap(to => to.dataset.from.split(' ').filter(Boolean).map(id => {
    const start = byId.get(id).getBoundingClientRect();
    const end = to.getBoundingClientRect();
    // In a narrow window the boxes are below each other, and need no wire.
    return end.left > start.right && svg('path', {class: to.dataset.health, d: wireShape(origin, start, end)});
  }));
}

// wireShape returns the SVG path from one rectangle to another: right, then up or down, then right again, with rounded corners.
// All wires between two columns have their vertical part halfway between the columns, so that many wires do not tangle.
function wireShape(origin, from, to) {
  const firstLineCentre = 17;
  const x1 = from.right - origin.left;
  const y1 = from.top + firstLineCentre - origin.top;
  const x2 = to.left - origin.left;
  const y2 = to.top + firstLineCentre - origin.top;
  const middle = (x1 + x2) / 2;
  const radius = Math.min(7, Math.abs(y2 - y1) / 2);
  const turn = radius * Math.sign(y2 - y1);
  return `M${x1} ${y1}H${middle - radius}q${radius} 0 ${radius} ${turn}V${y2 - turn}q0 ${turn} ${radius} ${turn}H${x2}`;
}
