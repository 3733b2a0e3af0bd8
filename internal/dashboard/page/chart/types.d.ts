import type { Range, Scale } from "./scale.js";
import type { Unit } from "./ticks.js";

/** What a line, or one point, stands for. */
export interface Subject {
  name: string;
  /** Where a click or Enter leads. */
  href?: string;
  /** Drawn on top and in the accent colour; the others then recede. */
  emphasis?: boolean;
}

export interface Series extends Subject {
  x: number[];
  /** A null is a gap. */
  y: (number | null)[];
  /** Its place among the colours, where that must agree with a legend or another chart. */
  color?: number;
  /** A subject for each point, where the points are different things. */
  subjects?: Subject[];
}

export interface Point extends Subject {
  x: number;
  y: number | null;
}

export interface Options {
  /** The caption, and the accessible name. */
  label: string;
  xLabel?: string;
  yLabel?: string;
  formatX?: (value: number) => string;
  formatY?: (value: number) => string;
  xUnit?: Unit;
  /** Values that a linear y axis always includes, such as 0 and 100. */
  yIncludes?: number[];
  /** Hears the range of x on show, and undefined for both ends once it is reset. */
  onZoom?: (from: number | undefined, to: number | undefined) => void;
}

/** A level to draw across the chart, such as a limit. */
export interface Rule {
  label: string;
  value: number;
}

export interface Data {
  series: Series[];
  /** Names for x = 0, 1, 2 and so on. */
  categories?: string[];
  logX?: boolean;
  rule?: Rule;
}

/** The points of a series that are on show: their indices in it, and their pixels. */
export interface Trace {
  series: Series;
  /** The CSS classes that give it its colour and weight. */
  tone: string;
  index: number[];
  px: number[];
  py: number[];
}

/** A point of a trace. */
export interface Spot {
  trace: Trace;
  at: number;
}

/** What makes a chart one of lines, dots or bars. */
export interface Kind {
  name: string;
  /** The share of the x axis left free at each end. */
  margin: number;
  /** Whether neighbouring points are joined, so that a line can enter from outside the zoom. */
  joined: boolean;
  draw(traces: Trace[], x: Scale, y: Scale): SVGElement[];
  nearest(traces: Trace[], px: number, py: number): Spot | undefined;
  /** A shape that picks out what the read-out is about, beyond its point. */
  highlight?(spot: Spot, x: Scale, y: Scale): SVGElement;
}

/** What is drawn now. */
export interface Scene {
  x: Scale;
  y: Scale;
  /** The range of x with no zoom. */
  whole: Range;
  traces: Trace[];
  categories?: string[];
}
