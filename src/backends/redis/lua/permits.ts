// What a refund needs to know of the time since its charge. The rules are those of table/refunds.ts.
//
// A state's `permits`, which it has while any is open:
//
//   generation   Tells this life of the key from any other, so that a refund never reaches a later one.
//   last, open   The last serial that was given out, and how many permits are open.
//   disturbed    For a bucket: the last serial before its usage fell in another way than by its refill or a refund.
//   endMinute    For a sliding window or log, which may never recover: when all of these charges have stopped counting.
//   history      Once the window's length has changed, as in table/slots.ts: `HISTORY`, and then the carries.
//   points       The low points, oldest first, as they are stored: (serial, high, low).
//   recent       Those that follow them. A deep stack is thus not copied for each charge of a batch.
import { Time } from '../../../algorithms/calendar-window.js';
import { TICKS } from '../../../algorithms/sliding-window.js';
import { Depth, GROUP_SPAN } from '../../../table/refunds.js';
import { MAX_CARRIES } from '../../../table/slots.js';

const POINT = `'>I6I7I7'`;
const POINT_BYTES = 20;

/** The base, the time of the last change, and the horizon. */
const HISTORY = `'>ddd'`;
const HISTORY_BYTES = 24;
/** The slot that held the change, its serial, its time, and the window's length until then. */
const CARRY = `'>dddd'`;
const CARRY_BYTES = 32;

/** It follows the points: `last`, `disturbed`, `open`, `endMinute`, the history's length and the record's. */
const FOOTER = `'>I6I6I3I4I2B'`;
const FOOTER_BYTES = 22;
/** Permits that are never settled stay open, so their count stops at the most that its field holds. */
const MAX_OPEN = 2 ** 24 - 1;

/** Redis makes functions anew on every run, so these are made only for a key that needs them. */
export const PERMITS: string = `
local Permits
local function getPermits()
  if Permits then return Permits end
  Permits = {}
  local unpack = struct.unpack

  -- Gives the permits of a record that has some, and the rest of the record.
  function Permits.decode(value)
    local last, disturbed, open, endMinute, historyLength, length =
      unpack(${FOOTER}, value, #value - ${FOOTER_BYTES - 1})
    return {
      generation = -unpack('>d', value, 25), last = last, disturbed = disturbed, open = open,
      endMinute = endMinute, history = value:sub(length + 1, length + historyLength),
      recent = '', points = value:sub(length + historyLength + 1, -${FOOTER_BYTES + 1}),
    }, value:sub(1, length)
  end

  function Permits.append(record, permits)
    return record .. permits.history .. permits.points .. permits.recent
      .. pack(${FOOTER}, permits.last, permits.disturbed, permits.open, permits.endMinute, #permits.history, #record)
  end

  -- The slot of a key's newest window or hit, or of the aligned window that ends at 'time'.
  local function slotOf(state, algorithm, window, time)
    if not algorithm.isAligned then return state.due or state.resetAt - window end
    local base, changedAt = 0, 0
    if state.permits.history ~= '' then base, changedAt = unpack(${HISTORY}, state.permits.history) end
    return base + floor((time or state.resetAt) / window) - floor(changedAt / window), base
  end

  -- Gives the new permit's slot. Its serial is 'last'.
  function Permits.open(state, rate, generation)
    local permits = state.permits or {
      generation = generation, last = 0, disturbed = 0, open = 0, endMinute = 0, history = '', points = '', recent = '',
    }
    state.permits, permits.endMinute = permits, math.max(permits.endMinute, ceil(state.resetAt / ${Time.Minute}))
    permits.last = permits.last + 1
    if permits.open < ${MAX_OPEN} then permits.open = permits.open + 1 end
    return (slotOf(state, rate.algorithm, rate.window))
  end

  -- Of the points' first 'length' bytes, how many a level does not hide, and the newest one's serial and 'low'.
  local function lengthBelow(points, length, high, low)
    for at = length, 1, -${POINT_BYTES} do
      local serial, pointHigh, pointLow = unpack(${POINT}, points, at - ${POINT_BYTES - 1})
      if pointHigh < high or pointHigh == high and pointLow < low then return at, serial, pointLow end
    end
    return 0
  end

  -- The usage under each point of a fixed window, by its first byte. Windows that are over count for nothing.
  local function windowHeights(points, newest)
    local heights, slot = {}, unpack('>I7', points, newest + 6)
    for at = newest, 1, -${POINT_BYTES} do
      local high, low = unpack('>I7I7', points, at + 6)
      heights[at] = high == slot and low or 0
    end
    return heights
  end

  -- The same for a sliding window, as in table/heights.ts.
  local function slidingHeights(points, newest, capacity, history)
    local heights, height = { [newest] = 0 }, 0
    local laterHigh, laterLow = unpack('>I7I7', points, newest + 6)
    local oldest = floor(laterHigh / ${TICKS}) - 1
    for at = #history - ${CARRY_BYTES - 1}, ${HISTORY_BYTES + 1}, -${CARRY_BYTES} do
      local slot = unpack('>d', history, at)
      if slot + 2 >= oldest then oldest = slot - 1 end
    end
    for at = newest - ${POINT_BYTES}, 1, -${POINT_BYTES} do
      local high, low = unpack('>I7I7', points, at + 6)
      local first = laterHigh - laterHigh % ${TICKS}
      if first >= oldest * ${TICKS} then
        local rise = math.max(0, laterLow - (high >= first and low or 0))
        height = height - rise - (laterHigh - math.max(high, first)) / ${TICKS} * capacity
      end
      heights[at], laterHigh, laterLow = height, high, low
    end
    return heights
  end

  -- The least count of a sliding window's points from byte 'at' to 'last' that are in the window of the first.
  local function leastInWindow(points, at, last)
    local high, least = unpack('>I7I7', points, at + 6)
    for i = at + ${POINT_BYTES}, last, ${POINT_BYTES} do
      local laterHigh, low = unpack('>I7I7', points, i + 6)
      if floor(laterHigh / ${TICKS}) == floor(high / ${TICKS}) then least = math.min(least, low) end
    end
    return least
  end

  -- The same for a log. It also gives the points, less what they overstate of a hit that has merged or been refunded.
  local function logHeights(points, newest, state, rate)
    local heights, at, costBefore = {}, 1, 0
    local function passPointsUpTo(time, cost)
      while at <= newest and unpack('>I7', points, at + 6) <= time do
        heights[at], at = costBefore, at + ${POINT_BYTES}
      end
      costBefore = costBefore + cost
    end
    rate.algorithm.eachOlderHit(state, passPointsUpTo)
    passPointsUpTo(math.huge, 0)
    local least, parts = math.huge, {}
    for i = newest, 1, -${POINT_BYTES} do
      local serial, high, low = unpack(${POINT}, points, i)
      least = math.min(least, high + rate.window > state.now and heights[i] + low or 0)
      parts[ceil(i / ${POINT_BYTES})], heights[i] = pack(${POINT}, serial, high, math.max(0, least - heights[i])), least
    end
    return heights, table.concat(parts)
  end

  -- Lets points stand for their newer neighbours.
  local function thin(points, state, rate, depth)
    local newest, sub, algorithm = #points - ${POINT_BYTES - 1}, string.sub, rate.algorithm
    local heights
    if algorithm.eachOlderHit then heights, points = logHeights(points, newest, state, rate)
    elseif algorithm.hasTicks then heights = slidingHeights(points, newest, rate.capacity, state.permits.history)
    elseif not algorithm.isBucket then heights = windowHeights(points, newest) end
    local function heightAt(at) return heights and heights[at] or unpack('>I7', points, at + 6) end
    local keptHeight, height, groupAt = heightAt(newest), heightAt(newest - ${POINT_BYTES}), newest - ${POINT_BYTES}
    local span = (keptHeight - heightAt(1)) * ${GROUP_SPAN} / depth
    local kept, place = { [depth] = sub(points, newest) }, depth
    for at = groupAt, 1, -${POINT_BYTES} do
      local olderHeight = at > 1 and heightAt(at - ${POINT_BYTES})
      if not olderHeight or keptHeight - olderHeight > span then
        -- It takes the serial of the newest point in its group.
        place, keptHeight = place - 1, height
        local high, low = unpack('>I7I7', points, at + 6)
        if algorithm.hasTicks then low = leastInWindow(points, at, groupAt) end
        kept[place] = sub(points, groupAt, groupAt + 5) .. pack('>I7I7', high, low)
        groupAt = at - ${POINT_BYTES}
      end
      height = olderHeight
    end
    return table.concat(kept, '', place, depth)
  end

  local function join(permits)
    permits.points, permits.recent = permits.points .. permits.recent, ''
    return permits.points
  end

  -- Notes that the key's usage is at this level. A window or log has no 'high' to give, which is its newest slot.
  function Permits.note(state, rate, low, high)
    local permits, algorithm, window = state.permits, rate.algorithm, rate.window
    if algorithm.hasTicks then
      local number, base = slotOf(state, algorithm, window, state.now)
      high = (number + 2) * ${TICKS} + (number == base and 0 or floor(state.now % window / window * ${TICKS}))
    end
    high = high or slotOf(state, algorithm, window)
    local points, recent = permits.points, permits.recent
    local length, serial, keptLow = lengthBelow(recent, #recent, high, low)
    if length == 0 then
      local kept
      kept, serial, keptLow = lengthBelow(points, #points, high, low)
      if kept < #points then permits.points = points:sub(1, kept) end
    end
    -- A log's hit may since have merged into the newest, and a sliding window's ticks are all of one count.
    if serial == permits.last and not (algorithm.isSliding and keptLow > low) then return end
    if length < #recent then recent = recent:sub(1, length) end
    permits.recent = recent .. pack(${POINT}, permits.last, high, low)
    local depth = algorithm.hasTicks and ${Depth.MostSliding} or ${Depth.Most}
    if #permits.points + #permits.recent < depth * ${POINT_BYTES} then return end
    permits.points = thin(join(permits), state, rate, depth)
  end

  -- Before a key is converted from a window of this length.
  function Permits.changeWindow(state, algorithm, window)
    local permits, now = state.permits, state.now
    local points, history = join(permits), permits.history
    if algorithm.isBucket then
      -- A bucket counts its parts by the window's length.
      local function withoutPart(point) return point:sub(1, -8) .. pack('>I7', 0) end
      permits.points = points:gsub('${'.'.repeat(POINT_BYTES)}', withoutPart)
      return
    end
    local base, lastBase = slotOf(state, algorithm, window, now)
    local carries, horizon = history:sub(${HISTORY_BYTES + 1}), history ~= '' and unpack('>d', history, 17) or 0
    if algorithm.hasTicks and base > lastBase then
      base, permits.last = base + 2, permits.last + 1
      carries = (carries .. pack(${CARRY}, base, permits.last, now, window)):sub(-${MAX_CARRIES * CARRY_BYTES})
      if points ~= '' then
        -- The count that is carried over is kept as a low point, under a slot that no window has.
        local carried = state.resetAt - now > window and state.b or state.a
        local serial = unpack('>I6', points, #points - ${POINT_BYTES - 1})
        permits.points = points .. pack(${POINT}, serial, (base + 1) * ${TICKS}, carried)
      end
    end
    permits.history = pack(${HISTORY}, base, now, math.max(horizon, now - window + 1)) .. carries
  end

  -- Lowers the points from byte 'first' on by what a refund has taken, and drops the older ones that they then hide.
  local function lower(points, first, takenHigh, takenLow, bucketWindow)
    local parts = {}
    for at = first, #points, ${POINT_BYTES} do
      local serial, high, low = unpack(${POINT}, points, at)
      if bucketWindow then
        high, low = high - takenHigh, low - takenLow
        if low < 0 then high, low = high - 1, low + bucketWindow end
        if high < 0 then high, low = 0, 0 end
      elseif high <= takenHigh then
        low = math.max(low - takenLow, 0)
      end
      if at == first then parts[1] = points:sub(1, (lengthBelow(points, first - 1, high, low))) end
      parts[#parts + 1] = pack(${POINT}, serial, high, low)
    end
    return parts[1] and table.concat(parts) or points
  end

  -- The byte at which the oldest point at or after a serial starts, and its level.
  local function findCap(points, serial)
    local first = #points + 1
    while first > 1 and unpack('>I6', points, first - ${POINT_BYTES}) >= serial do first = first - ${POINT_BYTES} end
    if first > #points then return first, math.huge, 0 end
    return first, unpack('>I7I7', points, first + 6)
  end

  -- The cap in a log whose hits up to a slot have merged, so that their points are all of one hit.
  function Permits.capUpTo(points, serial, slot)
    local first, _, least = findCap(points, serial)
    for at = first, #points, ${POINT_BYTES} do
      local high, low = unpack('>I7I7', points, at + 6)
      if high > slot then break end
      least = math.min(least, low)
    end
    return least
  end

  -- Lowers the point that caps a permit to the level that a give-back would have reached had its charge been smaller.
  local function lowerCap(points, serial, high, low)
    local first = findCap(points, serial)
    local length = lengthBelow(points, #points, high, low)
    if length >= first then return points end
    return points:sub(1, length) .. points:sub(first, first + 5) .. pack('>I7I7', high, low)
      .. points:sub(first + ${POINT_BYTES})
  end

  -- Takes a sliding window's receipt through the give-backs in its window. Gives what comes off the window before.
  local function spill(permits, receipt)
    local points, spilled = permits.points, 0
    local first = findCap(points, receipt.serial)
    local parts = { points:sub(1, first - 1) }
    for at = first, #points, ${POINT_BYTES} do
      local serial, high, low = unpack(${POINT}, points, at)
      local tick, found = high - receipt.slot * ${TICKS}, 0
      if tick < ${TICKS} then
        if tick >= 0 then found = math.min(receipt.amount, low) end
        spilled = spilled + (receipt.amount - found) / (${TICKS} - math.max(tick, 0)) * ${TICKS}
        receipt.amount = found
      end
      parts[#parts + 1] = pack(${POINT}, serial, high, low - found)
    end
    permits.points = table.concat(parts)
    return floor(spilled)
  end

  -- Takes up to 'amount' from the carried count that is kept under 'slot', and gives how much, if there is one.
  local function takeCarried(permits, slot, amount)
    local points = permits.points
    local at = lengthBelow(points, #points, slot, 0)
    if at == #points or unpack('>I7', points, at + 7) ~= slot then return nil end
    local count = unpack('>I7', points, at + 14)
    local taken = math.min(amount, count)
    permits.points = points:sub(1, at + 13) .. pack('>I7', count - taken) .. points:sub(at + ${POINT_BYTES + 1})
    return taken
  end

  -- Takes a receipt through the changes of window since its charge, to where its usage is now and what is left of it.
  local function follow(permits, algorithm, receipt)
    local history = permits.history
    if algorithm.eachOlderHit and receipt.slot < unpack('>d', history, 17) then receipt.amount = 0 end
    for at = ${HISTORY_BYTES + 1}, #history, ${CARRY_BYTES} do
      local slot, serial, time, window = unpack(${CARRY}, history, at)
      if receipt.slot == slot or receipt.slot == slot - 1 then
        local hadGiveBack = select(2, findCap(permits.points, receipt.serial)) < (slot + 2) * ${TICKS}
        local fading = spill(permits, receipt)
        if receipt.slot < slot then fading, receipt.amount = receipt.amount, 0 end
        local taken = takeCarried(permits, (slot + 1) * ${TICKS}, fading) or hadGiveBack and 0 or fading
        receipt.amount = receipt.amount + floor(1.0 * taken * (window - time % window) / window)
        receipt.slot, receipt.serial = slot + 2, serial
      end
    end
  end

  -- Closes a receipt's permit, and refunds its amount if that is above 0.
  function Permits.close(state, rate, receipt)
    local permits, algorithm = state.permits, rate.algorithm
    if receipt.amount > 0 then
      join(permits)
      if permits.history ~= '' then follow(permits, algorithm, receipt) end
    end
    if receipt.amount > 0 and algorithm.hasTicks then
      local spilled = spill(permits, receipt)
      algorithm.refund(state, rate, slotOf(state, algorithm, rate.window) - receipt.slot, receipt.amount, spilled)
    elseif receipt.amount > 0 then
      local first, high, low = findCap(permits.points, receipt.serial)
      local deepestSlot, deepestCost
      if algorithm.isBucket then
        high, low = algorithm.refund(state, rate, receipt, high, low)
      else
        local age = slotOf(state, algorithm, rate.window) - receipt.slot
        low, high, deepestSlot, deepestCost = algorithm.refund(state, rate, receipt, high - receipt.slot, low, age)
      end
      permits.points = lower(permits.points, first, high or receipt.slot, low, algorithm.isBucket and rate.window)
      if deepestSlot then permits.points = lowerCap(permits.points, receipt.serial, deepestSlot, deepestCost) end
    end
    if permits.open < ${MAX_OPEN} then permits.open = permits.open - 1 end
    if permits.open == 0 then state.permits = nil end
  end

  return Permits
end`;
