-- Runs before each script. It takes away what a script must not reach, and replaces each function of Lua's own that could
-- catch the guard's error, or loop in C, where the guard cannot look in. The originals live on only as locals here.

local helpers = ...
local caught, note_line, search = helpers.caught, helpers.note_line, helpers.search
local error, next, rawget, rawset, select, tonumber, tostring, type = error, next, rawget, rawset, select, tonumber, tostring, type
local raw_pcall, raw_xpcall, raw_unpack = pcall, xpcall, unpack
local find, rep, sub = string.find, string.rep, string.sub
local concat, insert, remove, sort = table.concat, table.insert, table.remove, table.sort

for _, name in ipairs({ "coroutine", "dofile", "getfenv", "load", "loadfile", "loadstring", "newproxy", "print", "setfenv" }) do
  _G[name] = nil
end
string.dump = nil

local function expect(value, kind, position, name)
  if type(value) ~= kind then
    error("bad argument #" .. position .. " to '" .. name .. "' (" .. kind .. " expected, got " .. type(value) .. ")", 3)
  end
end

local function text(value)
  return type(value) == "number" and tostring(value) or value
end

-- Drops the fraction, toward zero as C does.
local function whole(value)
  local number = tonumber(value)
  return number and number - number % (number < 0 and -1 or 1)
end

-- Errors

-- Redis's `pcall` gives an error reply as its text, whereas its `xpcall` hands the table to the handler.
local function after_pcall(succeeded, ...)
  if succeeded then
    return true, ...
  end
  local problem = caught((...))
  local reply = type(problem) == "table" and rawget(problem, "err")
  return false, type(reply) == "string" and reply or problem
end

function pcall(...)
  return after_pcall(raw_pcall(...))
end

local function after_xpcall(handler, succeeded, ...)
  if succeeded then
    return true, ...
  end
  local has_handled, result = raw_pcall(handler, caught((...)))
  if not has_handled then
    result = caught(result)
  end
  return false, result
end

-- Lua's own would run the handler inside the guard's hook, where no hook fires.
function xpcall(body, handler)
  return after_xpcall(handler, raw_pcall(body))
end

-- Tables

local MOST_RESULTS, LARGEST_INDEX = 8000, 2 ^ 30

-- Lua's own overflows on a huge range (CVE-2025-46817).
function unpack(list, first, last)
  expect(list, "table", 1, "unpack")
  first, last = tonumber(first) or 1, tonumber(last) or #list
  if first > last then
    return
  elseif not (last - first < MOST_RESULTS and -LARGEST_INDEX < first and last < LARGEST_INDEX) then
    error("too many results to unpack", 2)
  end
  return raw_unpack(list, first, last)
end

function table.insert(list, ...)
  if select("#", ...) ~= 2 then
    return insert(list, ...)
  end
  local position, value = ...
  position = whole(position)
  expect(list, "table", 1, "insert")
  expect(position, "number", 2, "insert")
  for index = #list, position, -1 do
    rawset(list, index + 1, rawget(list, index))
  end
  rawset(list, position, value)
end

function table.remove(list, position)
  if position == nil then
    return remove(list)
  end
  position = whole(position)
  expect(list, "table", 1, "remove")
  expect(position, "number", 2, "remove")
  local last, removed = #list, rawget(list, position)
  if 1 <= position and position <= last then
    for index = position, last - 1 do
      rawset(list, index, rawget(list, index + 1))
    end
    rawset(list, last, nil)
    return removed
  end
end

function table.foreach(list, visit)
  for key, value in next, list do
    local result = visit(key, value)
    if result ~= nil then
      return result
    end
  end
end

function table.foreachi(list, visit)
  for index = 1, #list do
    local result = visit(index, rawget(list, index))
    if result ~= nil then
      return result
    end
  end
end

function table.sort(list, is_before)
  sort(list, function(left, right)
    if is_before then
      return is_before(left, right)
    end
    return left < right
  end)
end

-- Strings. `search` gives a match's start, its end and its captures, or the whole match if it has no captures.

function string.rep(piece, count)
  return piece == "" and "" or rep(piece, count)
end

function string.gmatch(subject, pattern)
  subject, pattern = text(subject), text(pattern)
  expect(subject, "string", 1, "gmatch")
  expect(pattern, "string", 2, "gmatch")
  -- Here a caret is no anchor.
  pattern = sub(pattern, 1, 1) == "^" and "%" .. pattern or pattern
  local from = 1
  local function advance(first, last, ...)
    if first then
      from = last < first and first + 1 or last + 1
      return ...
    end
  end
  return function()
    return advance(search(subject, pattern, from))
  end
end

string.gfind = string.gmatch

local function fill_in(template, matched, ...)
  local parts, from = {}, 1
  for percent in function() return find(template, "%", from, true) end do
    local symbol = sub(template, percent + 1, percent + 1)
    local index = tonumber(symbol)
    if index and index > select("#", ...) then
      error("invalid capture index", 0)
    end
    parts[#parts + 1] = sub(template, from, percent - 1)
    parts[#parts + 1] = index and select(index + 1, matched, ...) or symbol
    from = percent + 2
  end
  return concat(parts) .. sub(template, from)
end

local function replace(subject, replacement, first, last, ...)
  if not first then
    return
  end
  local matched, value = sub(subject, first, last), nil
  if type(replacement) == "string" then
    value = fill_in(replacement, matched, ...)
  elseif type(replacement) == "table" then
    value = replacement[(...)]
  else
    value = replacement(...)
  end
  if value and type(text(value)) ~= "string" then
    error("invalid replacement value (a " .. type(value) .. ")", 0)
  end
  return first, last, value or matched
end

function string.gsub(subject, pattern, replacement, most)
  subject, pattern, replacement = text(subject), text(pattern), text(replacement)
  expect(subject, "string", 1, "gsub")
  expect(pattern, "string", 2, "gsub")
  if type(replacement) ~= "string" and type(replacement) ~= "table" then
    expect(replacement, "function", 3, "gsub")
  end
  most = whole(most) or #subject + 1
  most = sub(pattern, 1, 1) == "^" and most > 1 and 1 or most
  -- Everything before `copied` is in `parts`, and the next match starts at `from` or later.
  local parts, count, copied, from = {}, 0, 1, 1
  while count < most do
    local first, last, value = replace(subject, replacement, search(subject, pattern, from))
    if not first then
      break
    end
    parts[2 * count + 1], parts[2 * count + 2] = sub(subject, copied, first - 1), value
    count, copied, from = count + 1, last + 1, last < first and first + 1 or last + 1
  end
  return concat(parts) .. sub(subject, copied), count
end

-- Globals, which are read-only as in Redis.

setmetatable(_G, {
  __index = function(_, name)
    error("Script attempted to access nonexistent global variable '" .. tostring(name) .. "'", 2)
  end,
  __newindex = function()
    error("Attempt to modify a readonly table", 2)
  end,
})

return function(script)
  local succeeded, result = raw_xpcall(script, function(problem)
    note_line()
    return problem
  end)
  return succeeded, result
end
