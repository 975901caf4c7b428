-- Export targets for darktable that remove window reflections with reflectfree (Linux and macOS).
--
-- Copy this file to ~/.config/darktable/lua/ and add this line to ~/.config/darktable/luarc:
--
--     require "darktable_export"
--
-- Select the photos of one set, and choose a "reflectfree" target storage in the export module.
-- The result is written beside the originals, in the export's format, and imported.
-- The environment variable REFLECTFREE gives the program's path if it is not on PATH.

local darktable = require "darktable"

local PROGRAM = os.getenv("REFLECTFREE") or "reflectfree"
local SUPPORTED_EXTENSIONS = { avif = true, jpg = true, png = true, tif = true }
local MODE_LABELS = { burst = "burst", flash = "flash pair", single = "single photos" }

local function quote_for_shell(text)
  return "'" .. text:gsub("'", "'\\''") .. "'"
end

local function read_lines(path)
  local lines = {}
  for line in io.lines(path) do
    table.insert(lines, line)
  end
  return lines
end

-- Return the keys of exported_paths in capture order.
local function sort_images(exported_paths)
  local images = {}
  for image in pairs(exported_paths) do
    table.insert(images, image)
  end
  table.sort(images, function(first, second)
    if first.exif_datetime_taken ~= second.exif_datetime_taken then
      return first.exif_datetime_taken < second.exif_datetime_taken
    end
    return first.filename < second.filename
  end)
  return images
end

-- Run reflectfree on input_paths. Return the paths of its results, and its messages.
local function run_reflectfree(mode, input_paths, output_directory, extension)
  local arguments = { PROGRAM, mode, "--quiet", "--format", extension, "-o", output_directory .. "/" }
  table.move(input_paths, 1, #input_paths, #arguments + 1, arguments)
  for index, argument in ipairs(arguments) do
    arguments[index] = quote_for_shell(argument)
  end
  local stdout_path, stderr_path = os.tmpname(), os.tmpname()
  darktable.control.execute(
    table.concat(arguments, " ") .. " >" .. quote_for_shell(stdout_path) .. " 2>" .. quote_for_shell(stderr_path)
  )
  local result_paths, messages = read_lines(stdout_path), read_lines(stderr_path)
  os.remove(stdout_path)
  os.remove(stderr_path)
  return result_paths, messages
end

-- exported_paths maps each image to the temporary file that darktable rendered it to.
local function remove_reflections(mode, exported_paths)
  local images, input_paths = sort_images(exported_paths), {}
  if #images == 0 then
    return
  end
  for index, image in ipairs(images) do
    input_paths[index] = exported_paths[image]
  end
  local extension = input_paths[1]:match("[^.]+$")
  local result_paths, messages = run_reflectfree(mode, input_paths, images[1].path, extension)
  for _, path in ipairs(input_paths) do
    os.remove(path)
  end
  for _, path in ipairs(result_paths) do
    darktable.database.import(path)
  end
  table.insert(messages, 1, string.format("reflectfree wrote %d result(s)", #result_paths))
  -- darktable renders its messages as Pango markup.
  local entities = { ["&"] = "&amp;", ["<"] = "&lt;", [">"] = "&gt;" }
  darktable.print((table.concat(messages, "\n"):gsub("[&<>]", entities)))
end

for mode, label in pairs(MODE_LABELS) do
  darktable.register_storage(
    "reflectfree_" .. mode,
    "reflectfree: " .. label,
    nil,
    function(_, exported_paths)
      remove_reflections(mode, exported_paths)
    end,
    function(_, format)
      return SUPPORTED_EXTENSIONS[format.extension] == true
    end
  )
end
