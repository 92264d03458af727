// The trend chart: weekly event counts, user message counts and resolutions on a shared time axis.
import type { TrendWeek } from "./protocol";

const WIDTH = 720;
const LEFT_MARGIN = 44;
const EVENTS_PANEL = { top: 28, height: 130 };
const RESOLUTIONS_Y = 182;
const MESSAGES_PANEL = { top: 232, height: 60 };
const AXIS_Y = MESSAGES_PANEL.top + MESSAGES_PANEL.height + 18;

const renderText = (x: number, y: number, className: string, content: string | number) =>
  `<text x="${x}" y="${y}" class="${className}">${content}</text>`;
const escapeXml = (text: string) => text.replace(/[<>&"]/g, (character) => `&#${character.charCodeAt(0)};`);
const formatDay = (start: string) =>
  new Date(start).toLocaleDateString("en", { month: "short", day: "numeric", timeZone: "UTC" });

/** Rounds `maxCount` up to an even round number, so that the middle grid line is also an integer. */
function computeAxisMaximum(maxCount: number): number {
  const unit = 10 ** Math.floor(Math.log10(Math.max(maxCount / 2, 1)));
  return 2 * unit * Math.max(Math.ceil(maxCount / 2 / unit), 1);
}

export function renderTrendChart(weeks: TrendWeek[]): string {
  const weekWidth = (WIDTH - LEFT_MARGIN) / weeks.length;
  const getCenterX = (index: number) => LEFT_MARGIN + weekWidth * (index + 0.5);
  const barWidth = Math.min(weekWidth * 0.62, 34);

  function renderPanel(
    { top, height }: typeof EVENTS_PANEL,
    title: string,
    getSegments: (week: TrendWeek) => [string, number][],
  ): string[] {
    const maxCount = computeAxisMaximum(
      Math.max(...weeks.map((week) => getSegments(week).reduce((sum, [, count]) => sum + count, 0))),
    );
    const getY = (count: number) => top + height * (1 - count / maxCount);
    const grid = [0, maxCount / 2, maxCount].map(
      (count) =>
        `<line x1="${LEFT_MARGIN}" x2="${WIDTH}" y1="${getY(count)}" y2="${getY(count)}"/>${renderText(LEFT_MARGIN - 8, getY(count) + 4, "end", count)}`,
    );
    const bars = weeks.flatMap((week, index) => {
      let stackedCount = 0;
      return getSegments(week).map(([className, count]) => {
        stackedCount += count;
        const geometry = `x="${getCenterX(index) - barWidth / 2}" y="${getY(stackedCount)}" width="${barWidth}" height="${getY(0) - getY(count)}"`;
        const counts = `${week.human} of your brakes, ${week.agent} of agents' marks, ${week.messages} messages`;
        return `<rect class="${className}" ${geometry}><title>Week of ${formatDay(week.start)}: ${counts}</title></rect>`;
      });
    });
    return [renderText(0, top - 14, "title", title), ...grid, ...bars];
  }

  let resolutionCount = 0;
  const resolutionMarkers = weeks.map(({ resolutions }, index) => {
    if (!resolutions.length) return "";
    const [x, first] = [getCenterX(index), resolutionCount + 1];
    resolutionCount += resolutions.length;
    const tooltip = escapeXml(resolutions.map(({ kind, ref, title }) => `${kind}: ${title ?? ref}`).join("\n"));
    return `<line class="change" x1="${x}" x2="${x}" y1="${EVENTS_PANEL.top}" y2="${MESSAGES_PANEL.top + MESSAGES_PANEL.height}"/>
      <path d="M${x} ${RESOLUTIONS_Y - 7}l7 7-7 7-7-7z"><title>${tooltip}</title></path>
      ${renderText(x + 10, RESOLUTIONS_Y + 4, "title", first === resolutionCount ? first : `${first}–${resolutionCount}`)}`;
  });
  const labelInterval = Math.ceil(weeks.length / 13);
  const legend = [
    ["human", "your brakes", 410],
    ["agent", "agents' marks", 515],
  ] as const;
  return `<svg class="chart" viewBox="0 0 ${WIDTH} ${AXIS_Y + 8}" role="img" aria-label="Events and messages by week">${[
    ...resolutionMarkers,
    ...renderPanel(EVENTS_PANEL, "Events a week", (week) => [
      ["human", week.human],
      ["agent", week.agent],
    ]),
    ...renderPanel(MESSAGES_PANEL, "Your messages a week", (week) => [["messages", week.messages]]),
    ...weeks.map((week, index) =>
      index % labelInterval ? "" : renderText(getCenterX(index), AXIS_Y, "middle", formatDay(week.start)),
    ),
    ...legend.map(
      ([className, name, x]) =>
        `<rect class="${className}" x="${x}" y="5" width="10" height="10"/>${renderText(x + 15, 14, "", name)}`,
    ),
    `<path d="M640 4l6 6-6 6-6-6z"/>${renderText(651, 14, "", "resolution")}`,
  ].join("")}</svg>`;
}
