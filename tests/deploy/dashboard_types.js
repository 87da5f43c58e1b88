// The type of a dashboard's JSON, put together from Grafana's own types for the panels that ours uses.

/**
 * @import * as grafana from "@grafana/schema"
 * @import * as bargauge from "@grafana/schema/dist/types/raw/composable/bargauge/panelcfg/x/BarGaugePanelCfg_types.gen.d.ts"
 * @import * as stat from "@grafana/schema/dist/types/raw/composable/stat/panelcfg/x/StatPanelCfg_types.gen.d.ts"
 * @import * as timeseries from "@grafana/schema/dist/types/raw/composable/timeseries/panelcfg/x/TimeSeriesPanelCfg_types.gen.d.ts"
 */

/**
 * JSON has the values of enums, and Grafana fills in what is left out.
 * @template T
 * @typedef {T extends string ? `${T}`
 *   : T extends (infer Item)[] ? Json<Item>[]
 *   : T extends object ? { [Key in keyof T]?: Json<T[Key]> }
 *   : T} Json
 */

/**
 * The package has no type for a Prometheus query, so its three fields are ours.
 * @template Type, Options, Custom
 * @typedef {Omit<grafana.Panel, "type" | "options" | "fieldConfig" | "targets"> & {
 *   type: Type,
 *   options: Options,
 *   targets: (grafana.DataQuery & { expr: string, legendFormat: string, instant: boolean })[],
 *   fieldConfig: Omit<grafana.FieldConfigSource, "defaults"> & {
 *     defaults: Omit<grafana.FieldConfig, "custom"> & { custom: Custom },
 *   },
 * }} Panel
 */

/**
 * @typedef {Json<Omit<grafana.Dashboard, "panels"> & {
 *   panels: (
 *     | grafana.RowPanel
 *     | Panel<"bargauge", bargauge.Options, never>
 *     | Panel<"stat", stat.Options, never>
 *     | Panel<"timeseries", timeseries.Options, timeseries.FieldConfig>
 *   )[],
 * }>} Dashboard
 */

export {};
